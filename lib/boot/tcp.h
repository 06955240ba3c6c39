/*
 * The TCP rendezvous. Each rank sends rank 0 a hello, followed by its address if it is a leader.
 * Rank 0 acknowledges with one byte, and when all have come, sends a reply followed by its body.
 */
#pragma once

#include "boot/rendezvous.h"
#include "net/listener.h"

#define TCP_PROTOCOL "distspawn ranks 1"
#define TCP_BODY_MAX (1 << 28)

struct hello {
    int32_t rank, size, local_id;
    int32_t timeout_ms; /* rank 0 gives up in time to tell this rank who is missing */
    char host[160];     /* alike for the ranks of one node */
    struct peer_header head;
};

struct reply {
    int32_t status; /* if negative the body is a message; else it is cards */
    uint32_t size;
};

/* Rank 0's side. It takes over the listener. */
int tcp_serve(struct peer_table *peer_table, int listen_fd, const struct handshake *handshake,
              const struct hello *own, const char *address, double timeout);
