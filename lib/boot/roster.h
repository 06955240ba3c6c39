/*
 * What ranks learn at the rendezvous: a card for each node, made by its first rank, the leader.
 * Leaders get every card. The other ranks get their own node's only.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CARD_ADDRESS_MAX 16384
#define CARD_RANKS_MAX 4096

/* On the wire the ranks follow it, by local id, and then the address. */
struct card_head {
    int32_t status;     /* if negative, the leader has failed, and the address says why */
    int32_t node_index; /* the launcher's, or -1 */
    int32_t rank_count;
    int32_t address_size; /* of the leader's UCX address */
    char name[64];
    char door[40], door_key[40]; /* the socket at which the node's ranks get their shared memory */
};

struct card {
    struct card_head head;
    int32_t *ranks;
    char *address;
};

struct roster {
    int count, capacity;
    struct card *cards;
};

size_t card_size(const struct card_head *head);
void card_write(char *bytes, const struct card *card);

/* Adds the cards, one or more, that fill the bytes. */
int roster_read(struct roster *roster, const char *bytes, size_t size, int world_size);

/* Checks that a leader's roster holds each rank once, and sorts it by node index. */
int roster_complete(struct roster *roster, int world_size);

/* The index of the card that holds a rank, or -1. */
int roster_find(const struct roster *roster, int rank);

/* Fails as the card's leader has, if it has. */
int card_check(const struct card *card);

/* A rank's local id, or -1. */
int card_find(const struct card *card, int rank);

void roster_clear(struct roster *roster);
