/* The rendezvous file: where rank 0 listens, and a secret that only its owner can read. */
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

/* Replaces the file in one step, and makes the secret. */
int rendezvous_file_write(const char *path, int port, char secret[SECRET_MAX]);

int rendezvous_file_read(struct rendezvous_file *rendezvous_file, const char *path);
bool rendezvous_file_parse(struct rendezvous_file *rendezvous_file, char *text);

/* Unless a later rendezvous has replaced it. */
void rendezvous_file_remove(const char *path, const char *secret);
