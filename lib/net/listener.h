/*
 * A listening socket that yields only connections from this job, and ignores others such as port
 * scanners.
 *
 * A client first sends a "hello": a message that starts with the handshake, and goes on with fields
 * that the caller defines. The listener reads it without blocking. If the handshake equals its
 * own, it gives the socket and the hello to the caller; otherwise it closes the connection without
 * a reply. A client that is silent or slow delays no other: it only occupies one of a fixed number
 * of slots, until a newer connection needs that slot.
 */
#pragma once

#include "net/message.h"

#define SECRET_MAX 128 /* with its NUL */
#define LISTENER_HELLO_MAX 2048

struct handshake {
    char protocol[24]; /* names the protocol and its version */
    char secret[SECRET_MAX];
};

/* Makes a secret of 32 random hexadecimal digits. */
int secret_create(char secret[SECRET_MAX]);

/* A NULL secret is the same as an empty one. */
int handshake_init(struct handshake *handshake, const char *protocol, const char *secret);

/* The client's side: starts a hello. */
struct message handshake_start_hello(const struct handshake *handshake);

struct listener;

/* Takes ownership of listen_fd, and closes it on failure. */
int listener_create(struct listener **out, int listen_fd, const struct handshake *handshake);
void listener_destroy(struct listener *listener);

/* A descriptor to poll. It is readable when listener_accept has work to do. */
int listener_fd(const struct listener *listener);

/*
 * Returns the socket of the next client that has sent a valid handshake, and the rest of its hello,
 * which lasts until the next call. Returns -EAGAIN if there is none yet. Never blocks.
 */
int listener_accept(struct listener *listener, struct message *hello);
