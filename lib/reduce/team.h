/* The collectives of a job of several ranks: within the node, and through its leader beyond it. */
#pragma once

#include "reduce/across.h"

struct team {
    struct roster roster;
    struct node node;
    struct across across; /* it has a net on leaders only */
    int node_index, node_count;
    const void **sources; /* room for one pointer for each rank of the node */
};

/* A call's scope is NODE or WORLD. A team that has failed is not used again. */
int team_barrier(struct team *team, struct call *call);
int team_broadcast(struct team *team, struct call *call, void *buffer);
int team_allgather(struct team *team, struct call *call, const void *mine, void *all,
                   int world_size);

/* The call's weight is the number of inputs, and of outputs. */
int team_allreduce(struct team *team, struct call *call, const void *const in[], void *const out[]);

/* The same for a task alone. */
void task_allreduce(const struct call *call, const void *const in[], void *const out[]);

static inline bool team_spans_nodes(const struct team *team, const struct call *call)
{
    return call->scope == DISTSPAWN_WORLD && team->node_count > 1;
}
