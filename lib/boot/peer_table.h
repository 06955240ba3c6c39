/*
 * What ranks learn at the rendezvous: a card for each node, made by its first rank, the leader.
 * Leaders get every card. The other ranks get their own node's only.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define PEER_ADDRESS_MAX 16384
#define PEER_RANKS_MAX 4096

/* On the wire the ranks follow it, by local id, and then the address. */
struct peer_header {
    int32_t status;     /* if negative, the leader has failed, and the address says why */
    int32_t node_index; /* the launcher's, or -1 */
    int32_t rank_count;
    int32_t address_size; /* of the leader's UCX address */
    char name[64];
    char segment_socket[40],
        segment_secret[40]; /* the socket at which the node's ranks get their shared memory */
};

struct peer_info {
    struct peer_header head;
    int32_t *ranks;
    char *address;
};

struct peer_table {
    int count, capacity;
    struct peer_info *entries;
};

size_t peer_info_size(const struct peer_header *head);
void peer_info_write(char *bytes, const struct peer_info *peer_info);

/* Adds the cards, one or more, that fill the bytes. */
int peer_table_read(struct peer_table *peer_table, const char *bytes, size_t size, int world_size);

/* Checks that a leader's roster holds each rank once, and sorts it by node index. */
int peer_table_complete(struct peer_table *peer_table, int world_size);

/* The index of the card that holds a rank, or -1. */
int peer_table_find(const struct peer_table *peer_table, int rank);

/* Fails as the card's leader has, if it has. */
int peer_info_check(const struct peer_info *peer_info);

/* A rank's local id, or -1. */
int peer_info_find(const struct peer_info *peer_info, int rank);

void peer_table_clear(struct peer_table *peer_table);
