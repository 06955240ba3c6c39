/* Collectives among the leaders of the nodes. Each algorithm has a file, internode_*.c. */
#pragma once

#include "coll/hypercube.h"
#include "coll/reduce_kernel.h"
#include "coll/transport.h"

#define INTERNODE_CHUNK_BYTES NODE_PARTIAL_BYTES
#define INTERNODE_PIGGYBACK_BYTES (64 * KIB)

struct internode {
    struct transport *transport;
    const struct peer_table *peer_table;
    struct hypercube hypercube;
    char *scratch; /* INTERNODE_CHUNK_BYTES long */
};

/* An array to reduce: at most INTERNODE_CHUNK_BYTES, in a type from type_accumulator. */
struct vector {
    const char *in;
    char *out; /* may equal in */
    size_t count;
    enum distspawn_type type;
    enum distspawn_op op;
};

/*
 * Every collective begins with this exchange, by recursive doubling. It checks that all nodes are
 * making the same call, and sums their weights. A vector of at most INTERNODE_PIGGYBACK_BYTES can
 * be reduced in the same messages, so that a small all-reduce needs no others.
 */
int internode_agree(struct internode *internode, struct call *call, const struct vector *piggyback);

/* Chooses an algorithm by size. Unless call is NULL, it begins with internode_agree. */
int internode_allreduce(struct internode *internode, struct call *call,
                        const struct vector *vector);

int internode_rabenseifner(struct internode *internode, const struct vector *vector);
int internode_ring(struct internode *internode, const struct vector *vector);

int internode_broadcast(struct internode *internode, void *buffer, size_t bytes, int root_node);

/* all has room for bytes from each rank, ordered by node. This node's part is already filled in. */
int internode_allgather(struct internode *internode, char *all, size_t bytes);

static inline void vector_reduce(const struct vector *vector, void *out, const void *left,
                                 const void *right, size_t count)
{
    reduce_kernel(&(struct reduce_args){.out = out,
                                        .sources = (const void *[]){left, right},
                                        .source_count = 2,
                                        .count = count,
                                        .from = vector->type,
                                        .to = vector->type,
                                        .op = vector->op});
}

static inline int internode_send(struct internode *internode, int to, const void *data, size_t size,
                                 int round)
{
    return transport_transfer(internode->transport,
                              &(struct transfer){to, NOBODY, data, NULL, size, 0, round});
}

static inline int internode_receive(struct internode *internode, int from, void *data, size_t size,
                                    int round)
{
    return transport_transfer(internode->transport,
                              &(struct transfer){NOBODY, from, NULL, data, 0, size, round});
}
