/*
 * The file behind rendezvous=file://PATH. Rank 0 writes its port, its addresses and a secret there,
 * and the other ranks read it to connect. Only the file's owner can read it.
 */
#pragma once

#include "net/listener.h"
#include "net/network.h"

#define RENDEZVOUS_FILE_MAX 4096 /* bytes */

struct rendezvous_file {
    int port;
    char secret[SECRET_MAX];
    int host_count;
    char hosts[ADDRESSES_MAX][HOST_MAX];
};

/* Generates the secret, and gives what the file would hold. */
int rendezvous_file_format(char text[RENDEZVOUS_FILE_MAX], int port, char secret[SECRET_MAX]);

/* Generates the secret, and replaces the file atomically. */
int rendezvous_file_write(const char *path, int port, char secret[SECRET_MAX]);

int rendezvous_file_read(struct rendezvous_file *file, const char *path);
bool rendezvous_file_parse(struct rendezvous_file *file, char *text);

/* Leaves the file if it holds another secret, because a later rendezvous has then replaced it. */
void rendezvous_file_remove(const char *path, const char *secret);
