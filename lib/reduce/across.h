/* Collectives among the leaders of nodes. */
#pragma once

#include "reduce/cube.h"
#include "reduce/fold.h"
#include "reduce/net.h"

#define ACROSS_CHUNK_BYTES NODE_PARTIAL_BYTES
#define ACROSS_RIDER_BYTES (64 * KIB)

struct across {
    struct net *net;
    const struct roster *roster;
    struct cube cube;
    char *scratch; /* ACROSS_CHUNK_BYTES */
};

/* An array to reduce, of ACROSS_CHUNK_BYTES at most and in an accumulator's type. */
struct vector {
    const char *in;
    char *out; /* may equal in */
    size_t count;
    enum distspawn_type type;
    enum distspawn_op op;
};

/*
 * Every collective opens with this, by recursive doubling. It checks that all nodes make the same
 * call, and totals its weight. A rider of ACROSS_RIDER_BYTES at most is reduced on the way.
 */
int across_agree(struct across *across, struct call *call, const struct vector *rider);

/* Opens with across_agree if call is not NULL, and chooses the algorithm. */
int across_allreduce(struct across *across, struct call *call, const struct vector *vector);

int across_halving(struct across *across, const struct vector *vector);
int across_ring(struct across *across, const struct vector *vector);

int across_broadcast(struct across *across, void *buffer, size_t bytes, int root_node);

/* all holds bytes for each rank, node after node. This node's are there already. */
int across_allgather(struct across *across, char *all, size_t bytes);

static inline void vector_fold(const struct vector *vector, void *out, const void *left,
                               const void *right, size_t count)
{
    fold(&(struct fold){.out = out,
                        .sources = (const void *[]){left, right},
                        .source_count = 2,
                        .count = count,
                        .from = vector->type,
                        .to = vector->type,
                        .op = vector->op});
}

static inline int across_send(struct across *across, int to, const void *data, size_t size,
                              int round)
{
    return net_transfer(across->net, &(struct transfer){to, NOBODY, data, NULL, size, 0, round});
}

static inline int across_receive(struct across *across, int from, void *data, size_t size,
                                 int round)
{
    return net_transfer(across->net, &(struct transfer){NOBODY, from, NULL, data, 0, size, round});
}
