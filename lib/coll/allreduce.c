/* Sets up an all-reduce, and chooses between the one-node and the multi-node algorithms. */
#include "coll/allreduce.h"

#include "coll/allreduce_stages.h"

static struct reduction reduction_of(struct communicator *comm, struct call *call,
                                     const void *const in[], void *const out[])
{
    enum distspawn_type summed = type_accumulator(call->type);

    return (struct reduction){
        .comm = comm,
        .call = call,
        .in = in,
        .out = out,
        .replicas = (int)call->weight,
        .total_replicas = call->weight,
        .type = call->type,
        /*
         * A sum of 16-bit replicas is staged as F32, so that it is rounded only once. The choice
         * follows the kind of call, since ranks with different numbers of replicas must agree.
         */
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

        write_outputs(&r,
                      (struct reduce_args){NULL, in, r.replicas, chunk.first, chunk.count, r.type,
                                           .op = call->op, divisor_of(&r)},
                      chunk.first);
    }
}

int comm_allreduce(struct communicator *comm, struct call *call, const void *const in[],
                   void *const out[])
{
    struct reduction r = reduction_of(comm, call, in, out);

    if (call->count == 0)
        return comm_barrier(comm, call);
    return comm_spans_nodes(comm, call) ? allreduce_multinode(&r) : allreduce_intranode(&r);
}
