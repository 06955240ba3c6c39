/* The reduce-scatter. Each round handles one piece of every rank's part. */
#include "coll/allreduce_stages.h"

#define CHUNK_BYTES (128 * KIB)

struct scatter {
    struct communicator *comm;
    struct call *call;
    const char *in;
    char *out;
    int ranks;
    size_t size, piece; /* the bytes of an element, and the elements of a piece */
};

static struct range piece_at(const struct scatter *s, size_t index)
{
    return (struct range){index * s->piece, MIN(s->piece, s->call->count - index * s->piece)};
}

static const char *input_for(const struct scatter *s, int rank, struct range piece)
{
    return s->in + (rank * s->call->count + piece.first) * s->size;
}

static void write_output(const struct scatter *s, struct range piece, const void *const sources[],
                         int source_count, enum distspawn_type from)
{
    reduce_kernel(&(struct reduce_args){s->out + piece.first * s->size, sources, source_count, 0,
                                        piece.count, from, s->call->type, s->call->op,
                                        s->call->op == DISTSPAWN_MEAN ? s->ranks : 1,
                                        s->call->count * s->size >= BYPASS_CACHE_BYTES});
}

/* Each rank stages a piece for each of the others, and reduces those that are meant for itself. */
static int scatter_intranode(struct scatter *s)
{
    struct communicator *comm = s->comm;
    struct node *node = &comm->node;

    s->piece = CHUNK_BYTES / s->size / (node->size - 1);
    for (size_t round = 0; round * s->piece < s->call->count; round++) {
        struct range piece = piece_at(s, round);
        size_t bytes = piece.count * s->size, total = bytes * (node->size - 1);

        for (int id = 0; id < node->size; id++)
            if (id != node->me)
                copy_bytes(node_outbox(node, total) + node_cell(node->me, id) * bytes,
                           input_for(s, comm_scope_rank(comm, s->call, id), piece), bytes, false);

        int rc = node_sync(node, round == 0 ? s->call : NULL);
        if (rc < 0)
            return rc;
        for (int id = 0; id < node->size; id++)
            comm->sources[id] = id == node->me
                                    ? input_for(s, comm_scope_rank(comm, s->call, id), piece)
                                    : node_inbox(node, id, total) + node_cell(id, node->me) * bytes;
        write_output(s, piece, comm->sources, node->size, s->call->type);
    }
    return 0;
}

/* A chunk has one piece for each rank, ordered by node. */
static void stage_chunk(const struct scatter *s, struct range piece)
{
    size_t bytes = piece.count * s->size;
    char *buffer = node_send_buffer(&s->comm->node, bytes * s->ranks);

    for (int position = 0; position < s->ranks; position++)
        copy_bytes(buffer + position * bytes,
                   input_for(s, s->comm->directory.ranks[position], piece), bytes, false);
}

static void reduce_slice(const struct scatter *s, struct range piece)
{
    const struct node *node = &s->comm->node;
    enum distspawn_type summed = type_accumulator(s->call->type);
    struct range chunk = {0, piece.count * s->ranks}, slice = slice_of(chunk, node->me, node->size);

    for (int id = 0; id < node->size; id++)
        s->comm->sources[id] = node_peer_buffer(node, id, chunk.count * s->size);
    reduce_kernel(&(struct reduce_args){node_partial(node, 0) + slice.first * type_size(summed),
                                        s->comm->sources, node->size, slice.first, slice.count,
                                        s->call->type, summed, .op = s->call->op});
}

static int reduce_among_leaders(const struct scatter *s, size_t index)
{
    struct internode *internode = &s->comm->internode;
    struct vector vector = {.out = node_partial(&s->comm->node, 1),
                            .type = type_accumulator(s->call->type),
                            .op = s->call->op};
    int rc = index == 0 ? internode_agree(internode, s->call, NULL) : 0;

    return rc < 0 ? rc : internode_reduce_scatter(internode, &vector, piece_at(s, index).count);
}

/* The pipeline of allreduce_multinode.c, except that the leaders only reduce-scatter. */
static int scatter_multinode(struct scatter *s)
{
    struct node *node = &s->comm->node;
    enum distspawn_type summed = type_accumulator(s->call->type);
    int position = s->comm->directory.node_starts[s->comm->node_index] + node->me;

    s->piece = INTERNODE_CHUNK_BYTES / type_size(summed) / s->ranks;
    for (size_t round = 0, chunks = howmany(s->call->count, s->piece); round < chunks + 2;
         round++) {
        if (round >= 1 && round <= chunks)
            reduce_slice(s, piece_at(s, round - 1));
        if (round < chunks)
            stage_chunk(s, piece_at(s, round));

        int rc = round >= 2 && node->me == 0 ? reduce_among_leaders(s, round - 2) : 0;
        if (rc < 0 || (rc = node_sync(node, round == 0 ? s->call : NULL)) < 0)
            return rc;
        if (round >= 2) {
            struct range piece = piece_at(s, round - 2);
            const void *sum = node_partial(node, 2) + position * piece.count * type_size(summed);

            write_output(s, piece, &sum, 1, summed);
        }
    }
    return 0;
}

int comm_reduce_scatter(struct communicator *comm, struct call *call, const void *in, void *out)
{
    struct scatter s = {comm, call, in, out, comm_scope_size(comm, call), type_size(call->type), 0};

    if (call->count == 0)
        return comm_barrier(comm, call);
    return comm_spans_nodes(comm, call) ? scatter_multinode(&s) : scatter_intranode(&s);
}
