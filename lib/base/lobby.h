/*
 * A listener that ignores strangers. A guest must open with the pass and a hello of a fixed size;
 * one that is silent, slow or wrong costs a seat for a while and delays nobody.
 */
#pragma once

#include <stddef.h>

#define SECRET_MAX 128 /* with its NUL */
#define LOBBY_HELLO_MAX 2048

struct pass {
    char purpose[24]; /* names the protocol and its version */
    char secret[SECRET_MAX];
};

/* 32 random hexadecimal digits. */
int secret_create(char secret[SECRET_MAX]);

/* A NULL secret is the empty one. */
int pass_init(struct pass *pass, const char *purpose, const char *secret);

/* The guest's side. Sets no message. */
int pass_present(int fd, const struct pass *pass, const void *hello, size_t size, double deadline);

struct lobby;

/* Takes over the listening socket, even when it fails. */
int lobby_create(struct lobby **out, int listener, const struct pass *pass, size_t hello_size);
void lobby_destroy(struct lobby *lobby);

/* Readable when lobby_admit has work to do. */
int lobby_fd(const struct lobby *lobby);

/* Returns the next guest's socket and copies its hello, or -EAGAIN. Never blocks. */
int lobby_admit(struct lobby *lobby, void *hello);
