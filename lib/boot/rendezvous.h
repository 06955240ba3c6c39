/*
 * The rendezvous, by which the ranks of a job find each other at start-up. Each node's leader (its
 * rank with local id 0) contributes one entry, and a single exchange over PMIx or TCP fills in
 * every rank's peer table.
 */
#pragma once

#include "boot/peer_table.h"
#include "boot/rank_info.h"

/*
 * Called on a leader, once its rank is known, to fill in its node's entry except for the list of
 * ranks. The memory at peer->address must outlive the exchange.
 */
typedef void peer_info_maker(struct peer_info *peer, const struct rank_info *info, void *context);

/*
 * Also completes the rank info with what PMIx knows. PMIx is open only during the call, because
 * Slurm kills a step in which a connected PMIx client dies. After a few calls in one process it
 * goes on over TCP, and then says so in the rank info.
 */
int pmix_exchange(struct peer_table *table, struct rank_info *info, peer_info_maker *make,
                  void *context);

/* Broadcasts rank 0's bytes to every rank. */
int pmix_broadcast(const struct rank_info *info, void *bytes, size_t size);

/* For RENDEZVOUS_TCP, and for RENDEZVOUS_FILE, where a file says where rank 0 listens. */
int tcp_exchange(struct peer_table *table, const struct rank_info *info, peer_info_maker *make,
                 void *context);
