/* Finding the other ranks: one exchange of cards, over PMIx or TCP. */
#pragma once

#include "boot/peer_table.h"
#include "boot/rank_info.h"

/*
 * Called on a leader once its place is known, to fill in its card but for the ranks. The card's
 * address must outlive the exchange.
 */
typedef void peer_info_maker(struct peer_info *peer_info, const struct rank_info *rank_info,
                             void *context);

/* Completes the place. PMIx is open only during the call: Slurm kills a step whose client dies. */
int pmix_exchange(struct peer_table *peer_table, struct rank_info *rank_info, peer_info_maker *make,
                  void *context);

/* Gives every rank the bytes of rank 0. */
int pmix_share(const struct rank_info *rank_info, void *bytes, size_t size);

/* For MEET_TCP, and for MEET_FILE, where the file says where rank 0 listens. */
int tcp_exchange(struct peer_table *peer_table, const struct rank_info *rank_info,
                 peer_info_maker *make, void *context);
