/*
 * The host collectives of a job of several ranks. Each runs over shared memory within a node.
 * Between nodes only the leaders, which are each node's first rank, take part.
 */
#pragma once

#include "coll/internode.h"

struct communicator {
    struct peer_table peer_table;
    struct node node;
    struct internode internode; /* only leaders have its transport */
    int node_index, node_count;
    const void **sources; /* room for one pointer for each rank of the node */
};

/* A call's scope is NODE or WORLD. A communicator must not be used again after a failure. */
int comm_barrier(struct communicator *comm, struct call *call);
int comm_broadcast(struct communicator *comm, struct call *call, void *buffer);
int comm_allgather(struct communicator *comm, struct call *call, const void *mine, void *all,
                   int world_size);

static inline bool comm_spans_nodes(const struct communicator *comm, const struct call *call)
{
    return call->scope == DISTSPAWN_WORLD && comm->node_count > 1;
}
