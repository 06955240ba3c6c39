/*
 * The all-reduce. Data moves in chunks that fit a core's cache, through stages that overlap:
 * a task folds its replicas into its outbox, the node folds the outboxes, the leader reduces that
 * across nodes, and each task writes the result to its outputs.
 */
#include "reduce/team.h"

#define NODE_CHUNK_BYTES NODE_RESULT_BYTES
/* Up to this much in all outboxes, folding them whole costs less than another sync. */
#define WHOLE_BYTES (32 * KIB)
#define BYPASS_CACHE_BYTES (8 * MIB)
#define SLICE_ELEMENTS 32 /* so that two ranks never write to one cache line */

struct reduction {
    struct team *team;
    struct call *call;
    const void *const *in;
    void *const *out;
    int replicas;
    unsigned total_replicas;
    enum distspawn_type type, staged, summed; /* the caller's, in outboxes, and of partial sums */
    size_t chunk;                             /* elements */
};

struct range {
    size_t first, count; /* elements */
};

static struct reduction reduction_of(struct team *team, struct call *call, const void *const in[],
                                     void *const out[])
{
    enum distspawn_type summed = type_accumulator(call->type);

    return (struct reduction){
        team,
        call,
        in,
        out,
        (int)call->weight,
        call->weight,
        call->type,
        /* A fold of replicas must not be rounded yet, and all ranks must stage alike. */
        .staged = call->kind == CALL_REPLICAS ? summed : call->type,
        .summed = summed,
        .chunk = NODE_CHUNK_BYTES / type_size(summed),
    };
}

static size_t chunk_count(const struct reduction *r)
{
    return howmany(r->call->count, r->chunk);
}

static struct range chunk_at(const struct reduction *r, size_t index)
{
    return (struct range){index * r->chunk, MIN(r->chunk, r->call->count - index * r->chunk)};
}

/* One of so many parts of a chunk, counted from the chunk's start. */
static struct range slice_of(struct range chunk, int index, int parts)
{
    size_t size = roundup(howmany(chunk.count, parts), SLICE_ELEMENTS);
    size_t first = MIN(chunk.count, index * size);

    return (struct range){first, MIN(size, chunk.count - first)};
}

/* Whether the caller's array can stand in for our own outbox. */
static bool is_plain(const struct reduction *r)
{
    return r->replicas == 1 && r->staged == r->type;
}

static void stage_part(const struct reduction *r, struct range chunk, struct range part)
{
    size_t size = type_size(r->staged), first = chunk.first + part.first;
    char *box = node_outbox(&r->team->node, chunk.count * size) + part.first * size;

    if (is_plain(r))
        memcpy(box, (const char *)r->in[0] + first * size, part.count * size);
    else
        fold(&(struct fold){box, r->in, r->replicas, first, part.count, r->type, r->staged,
                            .op = r->call->op});
}

/* Stages a chunk, but for the part that only we will read, and can read where it is. */
static void stage(const struct reduction *r, struct range chunk, struct range own)
{
    size_t end = own.first + own.count;

    if (!is_plain(r) || own.count == 0) {
        stage_part(r, chunk, (struct range){0, chunk.count});
        return;
    }
    stage_part(r, chunk, (struct range){0, own.first});
    stage_part(r, chunk, (struct range){end, chunk.count - end});
}

/* The fold of a part of everyone's outbox. The caller says where it goes. */
static struct fold node_fold(const struct reduction *r, struct range chunk, struct range part)
{
    const struct node *node = &r->team->node;
    const void **sources = r->team->sources;

    for (int id = 0; id < node->size; id++)
        sources[id] = node_inbox(node, id, chunk.count * type_size(r->staged));
    if (is_plain(r))
        sources[node->me] = (const char *)r->in[0] + chunk.first * type_size(r->type);
    return (struct fold){NULL,       sources,   node->size,       part.first,
                         part.count, r->staged, .op = r->call->op};
}

static unsigned divisor_of(const struct reduction *r)
{
    return r->call->op == DISTSPAWN_MEAN ? r->total_replicas : 1;
}

/* Completes a fold into every output, from this element on. */
static void deliver(const struct reduction *r, struct fold job, size_t first)
{
    size_t size = type_size(r->type);

    job.out = (char *)r->out[0] + first * size;
    job.to = r->type;
    /* In place, the lines are in the cache already. */
    job.bypass_cache = r->call->count * size >= BYPASS_CACHE_BYTES && r->out[0] != r->in[0];
    fold(&job);
    for (int i = 1; i < r->replicas; i++)
        memcpy((char *)r->out[i] + first * size, job.out, job.count * size);
}

static void deliver_array(const struct reduction *r, const void *array, enum distspawn_type type,
                          struct range range, unsigned divisor)
{
    deliver(r, (struct fold){NULL, &array, 1, 0, range.count, type, .divisor = divisor},
            range.first);
}

/* The first sync of a call also compares it, and counts the node's replicas. */
static int sync_round(struct reduction *r, size_t round)
{
    struct node *node = &r->team->node;
    int rc = node_sync(node, round == 0 ? r->call : NULL);

    for (int id = 0; rc == 0 && round == 0 && id < node->size; id++)
        if (id != node->me)
            r->total_replicas += node_flag(node, id, node->step)->call.weight;
    return rc;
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

/* Every rank folds all the outboxes: one sync a chunk. */
static int reduce_whole(struct reduction *r)
{
    for (size_t i = 0, first = 0; first < r->call->count; i++, first += r->chunk) {
        struct range chunk = chunk_at(r, i), all = {0, chunk.count};

        stage_part(r, chunk, all);

        int rc = sync_round(r, i);
        if (rc < 0)
            return rc;

        struct fold job = node_fold(r, chunk, all);
        job.divisor = divisor_of(r);
        deliver(r, job, chunk.first);
    }
    return 0;
}

/*
 * The same for a close pair, who trade two boxes: each writes where it has just read, which is in
 * its own cache. That needs ranks that never read their own box, and boxes that nothing else uses.
 */
static int reduce_trading(struct reduction *r)
{
    const struct node *node = &r->team->node;
    size_t size = type_size(r->type);

    for (size_t i = 0, first = 0; first < r->call->count; i++, first += r->chunk) {
        struct range chunk = chunk_at(r, i);
        int ours = (int)((node->me ^ node->step) & 1);
        const void *sources[2];

        sources[node->me] = (const char *)r->in[0] + first * size;
        sources[!node->me] = node->hall->desks[!ours].results[0];
        memcpy(node->hall->desks[ours].results[0], sources[node->me], chunk.count * size);

        int rc = sync_round(r, i);
        if (rc < 0)
            return rc;
        deliver(r,
                (struct fold){NULL, sources, 2, 0, chunk.count, r->type, .op = r->call->op,
                              divisor_of(r)},
                first);
    }
    return 0;
}

static void fold_own_slice(const struct reduction *r, struct range chunk)
{
    const struct node *node = &r->team->node;
    struct fold job = node_fold(r, chunk, slice_of(chunk, node->me, node->size));

    job.out = node->hall->desks[node->me].results[(node->step + 1) & 1];
    job.to = r->type;
    job.divisor = divisor_of(r);
    fold(&job);
}

static void collect_slices(const struct reduction *r, struct range chunk)
{
    const struct node *node = &r->team->node;

    for (int id = 0; id < node->size; id++) {
        struct range slice = slice_of(chunk, id, node->size);

        slice.first += chunk.first;
        deliver_array(r, node->hall->desks[id].results[node->step & 1], r->type, slice, 1);
    }
}

/* Each rank folds one slice of a chunk, and all collect the slices a round later. */
static int reduce_sliced(struct reduction *r)
{
    const struct node *node = &r->team->node;
    size_t chunks = chunk_count(r);

    for (size_t round = 0; round <= chunks; round++) {
        if (round > 0)
            fold_own_slice(r, chunk_at(r, round - 1));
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

static int reduce_across(struct reduction *r, size_t index, const char *in, char *out)
{
    struct vector vector = {in, out, chunk_at(r, index).count, r->summed, r->call->op};
    struct call call = *r->call;

    call.weight = r->total_replicas;

    int rc = across_allreduce(&r->team->across, index == 0 ? &call : NULL, &vector);
    r->total_replicas = call.weight;
    return rc;
}

/* A node's only rank sends from, and receives into, the caller's own arrays. */
static int reduce_direct(struct reduction *r)
{
    for (size_t i = 0; i < chunk_count(r); i++) {
        struct range chunk = chunk_at(r, i);
        size_t offset = chunk.first * type_size(r->type);
        char *out = (char *)r->out[0] + offset;
        int rc = reduce_across(r, i, (const char *)r->in[0] + offset, out);

        if (rc < 0)
            return rc;
        if (divisor_of(r) > 1)
            deliver_array(r, out, r->type, chunk, divisor_of(r));
    }
    return 0;
}

/* With help, the leader is left to the network while the other ranks fold the next chunk. */
static struct range share_of(const struct reduction *r, struct range chunk, bool helped)
{
    const struct node *node = &r->team->node;

    if (helped != (node->me > 0))
        return (struct range){0, 0};
    return helped ? slice_of(chunk, node->me - 1, node->size - 1) : (struct range){0, chunk.count};
}

/* The partial sums that were begun so many syncs ago. */
static char *partial(const struct node *node, size_t age)
{
    return node->hall->partials[(node->step - age) % NODE_PARTIALS];
}

static void fold_share(const struct reduction *r, struct range chunk, bool helped)
{
    struct range share = share_of(r, chunk, helped);
    struct fold job = node_fold(r, chunk, share);

    job.out = partial(&r->team->node, 0) + share.first * type_size(r->summed);
    job.to = r->summed;
    fold(&job);
}

static int reduce_pipelined(struct reduction *r)
{
    struct node *node = &r->team->node;
    bool helped =
        node->size > 1 && r->call->count * type_size(r->staged) * node->size > WHOLE_BYTES;
    size_t chunks = chunk_count(r), lag = helped ? 2 : 1; /* rounds from staging to the network */

    for (size_t round = 0; round < chunks + lag; round++) {
        int rc = 0;

        if (round >= 1 && round <= chunks)
            fold_share(r, chunk_at(r, round - 1), helped);
        if (round < chunks)
            stage(r, chunk_at(r, round), share_of(r, chunk_at(r, round), helped));
        if (round >= lag && node->me == 0) {
            rc = reduce_across(r, round - lag, partial(node, lag - 1), partial(node, lag - 1));
            node_flag(node, 0, node->step + 1)->call.weight = r->total_replicas;
        }
        if (rc < 0 || (rc = sync_round(r, round)) < 0)
            return rc;
        if (round >= lag) {
            r->total_replicas = node_flag(node, 0, node->step)->call.weight;
            deliver_array(r, partial(node, lag), r->summed, chunk_at(r, round - lag),
                          divisor_of(r));
        }
    }
    return 0;
}

int team_allreduce(struct team *team, struct call *call, const void *const in[], void *const out[])
{
    struct reduction r = reduction_of(team, call, in, out);
    size_t ranks = team->node.size;

    if (call->count == 0)
        return team_barrier(team, call);
    if (team_spans_nodes(team, call)) {
        r.chunk = ACROSS_CHUNK_BYTES / type_size(r.summed);
        return ranks == 1 && r.replicas == 1 && r.type == r.summed ? reduce_direct(&r)
                                                                   : reduce_pipelined(&r);
    }
    if (team->node.is_close_pair && call->kind == CALL_ALLREDUCE &&
        call->count * type_size(r.type) > NODE_INLINE_BYTES)
        return reduce_trading(&r);
    /* Two ranks move as many bytes either way. */
    if (ranks == 2 || call->count * type_size(r.staged) <= WHOLE_BYTES / ranks)
        return reduce_whole(&r);
    return reduce_sliced(&r);
}
