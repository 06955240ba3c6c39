/*
 * The all-reduce of several nodes, as each node runs it. It is a pipeline over chunks, so that the
 * network is busy while the node's ranks reduce. Round k ends with one barrier:
 *
 *   before the barrier   every rank        stages chunk k
 *                        all but leader    reduce a slice each of chunk k-1, into a partial buffer
 *                        the leader        all-reduces chunk k-2 with the other nodes' leaders
 *   after it             every rank        writes chunk k-2 to its outputs
 *
 * Three chunks are in flight after staging, which is why there are three partial buffers. For a
 * small message, or alone on its node, the leader reduces the chunk itself and sends it in the same
 * round.
 */
#include "coll/allreduce_stages.h"

static int reduce_among_leaders(struct reduction *r, size_t index, const char *in, char *out)
{
    struct vector vector = {in,          out,     chunk_at(r, index).count, r->summed,
                            r->call->op, r->type, r->total_replicas};
    struct call call = *r->call;

    call.weight = r->total_replicas;

    int rc = internode_allreduce(&r->comm->internode, index == 0 ? &call : NULL, &vector);
    r->total_replicas = call.weight;
    return rc;
}

/* A rank that is alone on its node sends from, and receives into, the caller's own arrays. */
static int reduce_direct(struct reduction *r)
{
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < chunk_count(r); i++) {
        size_t offset = chunk_at(r, i).first * type_size(r->type);

        rc =
            reduce_among_leaders(r, i, (const char *)r->in[0] + offset, (char *)r->out[0] + offset);
    }
    return rc;
}

/*
 * The part of a chunk that this rank reduces. For large messages the work is offloaded: the leader
 * only does network I/O, and the other ranks reduce the next chunk meanwhile.
 */
static struct range share_of(const struct reduction *r, struct range chunk, bool is_offloaded)
{
    const struct node *node = &r->comm->node;

    if (is_offloaded != (node->me > 0))
        return (struct range){0, 0};
    return is_offloaded ? slice_of(chunk, node->me - 1, node->size - 1)
                        : (struct range){0, chunk.count};
}

static void reduce_share(const struct reduction *r, struct range chunk, bool is_offloaded)
{
    struct range share = share_of(r, chunk, is_offloaded);
    struct reduce_args args = node_reduce_args(r, chunk, share);

    args.out = node_partial(&r->comm->node, 0) + share.first * type_size(r->summed);
    args.to = r->summed;
    reduce_kernel(&args);
}

static int reduce_pipelined(struct reduction *r)
{
    struct node *node = &r->comm->node;
    bool is_offloaded =
        node->size > 1 && r->call->count * type_size(r->staged) * node->size > UNSLICED_BYTES;
    size_t chunks = chunk_count(r),
           lag = is_offloaded ? 2 : 1; /* rounds from staging to the network */

    for (size_t round = 0; round < chunks + lag; round++) {
        int rc = 0;

        if (round >= 1 && round <= chunks)
            reduce_share(r, chunk_at(r, round - 1), is_offloaded);
        if (round < chunks)
            stage(r, chunk_at(r, round), share_of(r, chunk_at(r, round), is_offloaded));
        if (round >= lag && node->me == 0)
            rc = reduce_among_leaders(r, round - lag, node_partial(node, lag - 1),
                                      node_partial(node, lag - 1));
        if (rc < 0 || (rc = sync_round(r, round)) < 0)
            return rc;
        if (round >= lag)
            write_outputs_from(r, node_partial(node, lag), chunk_at(r, round - lag));
    }
    return 0;
}

int allreduce_multinode(struct reduction *r)
{
    bool is_alone = r->comm->node.size == 1 && r->replicas == 1;

    r->chunk = INTERNODE_CHUNK_BYTES / type_size(r->summed);
    return is_alone && r->type == r->summed ? reduce_direct(r) : reduce_pipelined(r);
}
