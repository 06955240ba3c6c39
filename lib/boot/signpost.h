/* The rendezvous file: where rank 0 listens, and a secret that only its owner can read. */
#pragma once

#include "base/lobby.h"
#include "launch/network.h"

#define SIGNPOST_MAX 4096 /* bytes */

struct signpost {
    int port;
    char secret[SECRET_MAX];
    int host_count;
    char hosts[ADDRESSES_MAX][HOST_MAX];
};

/* Replaces the file in one step, and makes the secret. */
int signpost_write(const char *path, int port, char secret[SECRET_MAX]);

int signpost_read(struct signpost *signpost, const char *path);
bool signpost_parse(struct signpost *signpost, char *text);

/* Unless a later rendezvous has replaced it. */
void signpost_remove(const char *path, const char *secret);
