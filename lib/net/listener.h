/*
 * A listener that ignores strangers. A guest must open with the pass and a hello of a fixed size;
 * one that is silent, slow or wrong costs a seat for a while and delays nobody.
 */
#pragma once

#include <stddef.h>

#define SECRET_MAX 128 /* with its NUL */
#define LISTENER_HELLO_MAX 2048

struct handshake {
    char protocol[24]; /* names the protocol and its version */
    char secret[SECRET_MAX];
};

/* 32 random hexadecimal digits. */
int secret_create(char secret[SECRET_MAX]);

/* A NULL secret is the empty one. */
int handshake_init(struct handshake *handshake, const char *protocol, const char *secret);

/* The guest's side. Sets no message. */
int handshake_send(int fd, const struct handshake *handshake, const void *hello, size_t size,
                   double deadline);

struct listener;

/* Takes over the listening socket, even when it fails. */
int listener_create(struct listener **out, int listen_fd, const struct handshake *handshake,
                    size_t hello_size);
void listener_destroy(struct listener *listener);

/* Readable when lobby_admit has work to do. */
int listener_fd(const struct listener *listener);

/* Returns the next guest's socket and copies its hello, or -EAGAIN. Never blocks. */
int listener_accept(struct listener *listener, void *hello);
