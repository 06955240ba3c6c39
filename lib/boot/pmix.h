/* The exchange over PMIx itself, which pmix_exchange uses until it can do without. */
#pragma once

#include "boot/rendezvous.h"

/* If it succeeds, it calls `then` before it disconnects, and returns the result of that. */
int pmix_exchange_once(struct peer_table *table, struct rank_info *info, peer_info_maker *make,
                       void *context, int (*then)(const struct rank_info *info));
