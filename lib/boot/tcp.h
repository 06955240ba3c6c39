/*
 * The rendezvous over TCP, with rank 0 as the server.
 *
 *   each rank -> rank 0   a hello, and then its peer info, which only a node's leader fills in
 *   rank 0 -> that rank   TCP_ACCEPTED
 *   rank 0 -> each rank   once all have connected: TCP_ENTRIES of the peer table, or TCP_ERROR
 */
#pragma once

#include "boot/rendezvous.h"
#include "net/listener.h"

#define TCP_PROTOCOL "distspawn ranks 2"
#define TCP_PEER_INFO_MAX (PEER_ADDRESS_MAX + 256)
#define TCP_ENTRIES_MAX (1 << 28)

enum { TCP_PEER_INFO, TCP_ACCEPTED, TCP_ENTRIES, TCP_ERROR };

struct hello {
    int32_t rank, size, local_id;
    int32_t timeout_ms; /* lets rank 0 give up in time to tell this rank who is missing */
    char node_key[160]; /* equal for the ranks of one node */
};

void tcp_hello_codec(struct message *message, struct hello *hello);

/* Rank 0's side. Takes ownership of listen_fd. */
int tcp_serve(struct peer_table *table, int listen_fd, const struct handshake *handshake,
              const struct hello *own, const struct peer_info *own_peer, double timeout);
