/*
 * The rendezvous over TCP, with rank 0 as the server.
 *
 *   each rank -> rank 0   handshake and hello; a node's leader adds its UCX address
 *   rank 0 -> that rank   one byte, to acknowledge
 *   rank 0 -> each rank   once all have connected: a reply and its body
 */
#pragma once

#include "boot/rendezvous.h"
#include "net/listener.h"

#define TCP_PROTOCOL "distspawn ranks 1"
#define TCP_BODY_MAX (1 << 28)

struct hello {
    int32_t rank, size, local_id;
    int32_t timeout_ms; /* lets rank 0 give up in time to tell this rank who is missing */
    char node_key[160]; /* equal for the ranks of one node */
    struct peer_header head;
};

struct reply {
    int32_t status; /* if negative, the body is an error message; otherwise peer table entries */
    uint32_t size;
};

/* Rank 0's side. Takes ownership of listen_fd. */
int tcp_serve(struct peer_table *table, int listen_fd, const struct handshake *handshake,
              const struct hello *own, const char *address, double timeout);
