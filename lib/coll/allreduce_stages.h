/*
 * The stages of an all-reduce. Data moves in chunks that fit a core's cache, and the stages
 * overlap: a task folds its replicas into its outbox, the node folds the outboxes, the leader
 * reduces that across nodes, and each task writes the result to its outputs.
 */
#pragma once

#include "coll/communicator.h"

/* Up to this much in all outboxes, folding them whole costs less than another sync. */
#define WHOLE_BYTES (32 * KIB)
#define BYPASS_CACHE_BYTES (8 * MIB)
#define SLICE_ELEMENTS 32 /* so that two ranks never write to one cache line */

struct reduction {
    struct communicator *comm;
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

int allreduce_intranode(struct reduction *r);
int allreduce_multinode(struct reduction *r);

static inline size_t chunk_count(const struct reduction *r)
{
    return howmany(r->call->count, r->chunk);
}

static inline struct range chunk_at(const struct reduction *r, size_t index)
{
    return (struct range){index * r->chunk, MIN(r->chunk, r->call->count - index * r->chunk)};
}

/* One of so many parts of a chunk, counted from the chunk's start. */
static inline struct range slice_of(struct range chunk, int index, int parts)
{
    size_t size = roundup(howmany(chunk.count, parts), SLICE_ELEMENTS);
    size_t first = MIN(chunk.count, index * size);

    return (struct range){first, MIN(size, chunk.count - first)};
}

/* Whether the caller's array can stand in for our own outbox. */
static inline bool is_plain(const struct reduction *r)
{
    return r->replicas == 1 && r->staged == r->type;
}

static inline void stage_part(const struct reduction *r, struct range chunk, struct range part)
{
    size_t size = type_size(r->staged), first = chunk.first + part.first;
    char *buffer = node_send_buffer(&r->comm->node, chunk.count * size) + part.first * size;

    if (is_plain(r))
        memcpy(buffer, (const char *)r->in[0] + first * size, part.count * size);
    else
        reduce_kernel(&(struct reduce_args){buffer, r->in, r->replicas, first, part.count, r->type,
                                            r->staged, .op = r->call->op});
}

/* Stages a chunk, but for the part that only we will read, and can read where it is. */
static inline void stage(const struct reduction *r, struct range chunk, struct range own)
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
static inline struct reduce_args node_reduce_args(const struct reduction *r, struct range chunk,
                                                  struct range part)
{
    const struct node *node = &r->comm->node;
    const void **sources = r->comm->sources;

    for (int id = 0; id < node->size; id++)
        sources[id] = node_peer_buffer(node, id, chunk.count * type_size(r->staged));
    if (is_plain(r))
        sources[node->me] = (const char *)r->in[0] + chunk.first * type_size(r->type);
    return (struct reduce_args){NULL,       sources,   node->size,       part.first,
                                part.count, r->staged, .op = r->call->op};
}

static inline unsigned divisor_of(const struct reduction *r)
{
    return r->call->op == DISTSPAWN_MEAN ? r->total_replicas : 1;
}

/* Completes a fold into every output, from this element on. */
static inline void deliver(const struct reduction *r, struct reduce_args job, size_t first)
{
    size_t size = type_size(r->type);

    job.out = (char *)r->out[0] + first * size;
    job.to = r->type;
    /* In place, the lines are in the cache already. */
    job.bypass_cache = r->call->count * size >= BYPASS_CACHE_BYTES && r->out[0] != r->in[0];
    reduce_kernel(&job);
    for (int i = 1; i < r->replicas; i++)
        memcpy((char *)r->out[i] + first * size, job.out, job.count * size);
}

static inline void deliver_array(const struct reduction *r, const void *array,
                                 enum distspawn_type type, struct range range, unsigned divisor)
{
    deliver(r, (struct reduce_args){NULL, &array, 1, 0, range.count, type, .divisor = divisor},
            range.first);
}

/* The first sync of a call also compares it, and counts the node's replicas. */
static inline int sync_round(struct reduction *r, size_t round)
{
    struct node *node = &r->comm->node;
    int rc = node_sync(node, round == 0 ? r->call : NULL);

    for (int id = 0; rc == 0 && round == 0 && id < node->size; id++)
        if (id != node->me)
            r->total_replicas += node_flag(node, id, node->step)->call.weight;
    return rc;
}
