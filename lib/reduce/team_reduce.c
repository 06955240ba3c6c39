/* Where every all-reduce begins. */
#include "reduce/reduction.h"

static struct reduction reduction_of(struct team *team, struct call *call, const void *const in[],
                                     void *const out[])
{
    enum distspawn_type summed = type_accumulator(call->type);

    return (struct reduction){
        .team = team,
        .call = call,
        .in = in,
        .out = out,
        .replicas = (int)call->weight,
        .total_replicas = call->weight,
        .type = call->type,
        /* A fold of replicas must not be rounded yet, and all ranks must stage alike. */
        .staged = call->kind == CALL_REPLICAS ? summed : call->type,
        .summed = summed,
        .chunk = NODE_RESULT_BYTES / type_size(summed),
    };
}

void task_allreduce(const struct call *call, const void *const in[], void *const out[])
{
    struct reduction r = reduction_of(NULL, (struct call *)call, in, out);

    for (size_t i = 0; i < chunk_count(&r); i++) {
        struct range chunk = chunk_at(&r, i);

        deliver(&r,
                (struct fold){NULL, in, r.replicas, chunk.first, chunk.count, r.type,
                              .op = call->op, divisor_of(&r)},
                chunk.first);
    }
}

int team_allreduce(struct team *team, struct call *call, const void *const in[], void *const out[])
{
    struct reduction r = reduction_of(team, call, in, out);

    if (call->count == 0)
        return team_barrier(team, call);
    return team_spans_nodes(team, call) ? reduce_between_nodes(&r) : reduce_within_node(&r);
}
