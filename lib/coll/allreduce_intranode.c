/* The all-reduce among the ranks of one node. It has three algorithms, chosen by size. */
#include "coll/allreduce_stages.h"

/* Every rank reduces the whole of all send buffers. That takes only one barrier for each chunk. */
static int reduce_unsliced(struct reduction *r)
{
    for (size_t i = 0, first = 0; first < r->call->count; i++, first += r->chunk) {
        struct range chunk = chunk_at(r, i), all = {0, chunk.count};

        stage_part(r, chunk, all);

        int rc = sync_round(r, i);
        if (rc < 0)
            return rc;

        struct reduce_args args = node_reduce_args(r, chunk, all);
        args.divisor = divisor_of(r);
        write_outputs(r, args, chunk.first);
    }
    return 0;
}

/* The same for two ranks that can swap their buffers; see node_outbox. */
static int reduce_pairwise(struct reduction *r)
{
    const struct node *node = &r->comm->node;
    size_t size = type_size(r->type);

    for (size_t i = 0, first = 0; first < r->call->count; i++, first += r->chunk) {
        struct range chunk = chunk_at(r, i);
        size_t bytes = chunk.count * size;
        const void *sources[2];

        sources[node->me] = (const char *)r->in[0] + first * size;
        copy_bytes(node_outbox(node, bytes), sources[node->me], bytes, false);

        int rc = sync_round(r, i);
        if (rc < 0)
            return rc;
        sources[!node->me] = node_inbox(node, !node->me, bytes);
        write_outputs(r,
                      (struct reduce_args){NULL, sources, 2, 0, chunk.count, r->type,
                                           .op = r->call->op, divisor_of(r)},
                      first);
    }
    return 0;
}

static void reduce_own_slice(const struct reduction *r, struct range chunk)
{
    const struct node *node = &r->comm->node;
    struct reduce_args args = node_reduce_args(r, chunk, slice_of(chunk, node->me, node->size));

    args.out = node->segment->slots[node->me].results[(node->step + 1) & 1];
    args.to = r->type;
    args.divisor = divisor_of(r);
    reduce_kernel(&args);
}

static void collect_slices(const struct reduction *r, struct range chunk)
{
    const struct node *node = &r->comm->node;

    for (int id = 0; id < node->size; id++) {
        struct range slice = slice_of(chunk, id, node->size);

        slice.first += chunk.first;
        write_outputs_from(r, node->segment->slots[id].results[node->step & 1], slice);
    }
}

/*
 * A reduce-scatter and an all-gather: each rank reduces one slice of a chunk, and in the next round
 * all ranks collect the slices.
 */
static int reduce_sliced(struct reduction *r)
{
    const struct node *node = &r->comm->node;
    size_t chunks = chunk_count(r);

    for (size_t round = 0; round <= chunks; round++) {
        if (round > 0)
            reduce_own_slice(r, chunk_at(r, round - 1));
        if (round < chunks)
            stage(r, chunk_at(r, round), slice_of(chunk_at(r, round), node->me, node->size));

        int rc = sync_round(r, round);
        if (rc < 0)
            return rc;
        if (round > 0)
            collect_slices(r, chunk_at(r, round - 1));
    }
    return 0;
}

int allreduce_intranode(struct reduction *r)
{
    const struct node *node = &r->comm->node;
    size_t count = r->call->count;

    if (node->is_numa_local_pair && r->call->kind == CALL_ALLREDUCE)
        return reduce_pairwise(r);
    /* With two ranks, slicing would move just as many bytes. */
    if (node->size == 2 || count * type_size(r->staged) <= UNSLICED_BYTES / node->size)
        return reduce_unsliced(r);
    return reduce_sliced(r);
}
