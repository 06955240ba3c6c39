/* Finding the other ranks: one exchange of cards, over PMIx or TCP. */
#pragma once

#include "boot/place.h"
#include "boot/roster.h"

/*
 * Called on a leader once its place is known, to fill in its card but for the ranks. The card's
 * address must outlive the exchange.
 */
typedef void card_maker(struct card *card, const struct place *place, void *context);

/* Completes the place. PMIx is open only during the call: Slurm kills a step whose client dies. */
int pmix_exchange(struct roster *roster, struct place *place, card_maker *make, void *context);

/* Gives every rank the bytes of rank 0. */
int pmix_share(const struct place *place, void *bytes, size_t size);

/* For MEET_TCP, and for MEET_FILE, where the file says where rank 0 listens. */
int tcp_exchange(struct roster *roster, const struct place *place, card_maker *make, void *context);
