/* Collectives among the leaders of nodes. */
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
int internode_agree(struct internode *internode, struct call *call, const struct vector *piggyback);

/* Opens with across_agree if call is not NULL, and chooses the algorithm. */
int internode_allreduce(struct internode *internode, struct call *call,
                        const struct vector *vector);

int internode_rabenseifner(struct internode *internode, const struct vector *vector);
int internode_ring(struct internode *internode, const struct vector *vector);

int internode_broadcast(struct internode *internode, void *buffer, size_t bytes, int root_node);

/* all holds bytes for each rank, node after node. This node's are there already. */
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
