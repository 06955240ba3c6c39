/*
 * The shared-memory protocol between the ranks of one node. They map one segment, which has a
 * common header and a slot for each rank. A slot has two flags and two buffers, used in turn.
 *
 * The ranks advance in lockstep. In each step a rank:
 *
 *   1. writes its data to node_send_buffer,
 *   2. calls node_sync, which stores the step's number in its flag and waits for all other flags,
 *   3. reads the others' data from node_peer_buffer, until it next calls node_sync.
 *
 * One barrier a step is enough. A rank cannot reuse a buffer until two steps later, and by then
 * every other rank has passed the barrier in between, and so has finished reading it.
 *
 * Each rank holds a file lock on one byte of the segment, which the kernel drops when it dies. That
 * is how the others find a dead rank. A rank that fails leaves its error in the header.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/macros.h"
#include "boot/peer_table.h"
#include "coll/call.h"

#define NODE_BUFFER_BYTES (1 * MIB)
#define NODE_RESULT_BYTES (256 * KIB)
#define NODE_PARTIAL_BYTES (1 * MIB)
#define NODE_PARTIALS 3
#define NODE_INLINE_BYTES 32

/*
 * One cache line, written only by its rank. Up to NODE_INLINE_BYTES of data are put here instead of
 * in a buffer, so that a small message costs a single cache miss.
 */
struct node_flag {
    alignas(128) atomic_uint step; /* 128, as a CPU may fetch lines in pairs */
    struct call call;
    char payload[NODE_INLINE_BYTES];
};

struct rank_slot {
    struct node_flag flags[2];
    alignas(128) atomic_bool joined;
    atomic_bool finished; /* it has finalized, so its missing lock is no death */
    unsigned numa;
    alignas(4096) char buffers[2][NODE_BUFFER_BYTES];
    char results[2][NODE_RESULT_BYTES];
};

struct node_segment {
    alignas(128) atomic_uint sleepers; /* a futex: 1 while some rank may be asleep */
    alignas(128) atomic_int failure;   /* a negative errno, set after the message */
    atomic_bool failing;
    char message[ERROR_MAX];
    _Atomic double heartbeat; /* when the leader was last seen waiting for other nodes */
    int index, count;         /* of this node, and of the job's nodes */
    /* The node's partial results, while the leader reduces them with the other nodes'. */
    alignas(4096) char partials[NODE_PARTIALS][NODE_PARTIAL_BYTES];
    struct rank_slot slots[];
};

struct node {
    struct node_segment *segment;
    int memory; /* the memfd behind the segment */
    int me, size;
    const struct peer_info *peer_info;
    uint64_t step; /* the number of calls to node_sync so far */
    double timeout;
    atomic_bool interrupted; /* by another thread, or a signal handler */
    bool is_numa_local_pair; /* two ranks, on one NUMA node */
    int spins;               /* how long to spin before yielding; it adapts */
};

/* Opens the leader's socket for handing out the segment, and puts its name in the peer header. */
struct listener;
int node_listen(struct listener **segment_socket, struct peer_header *head);

/* The leader creates the segment and serves it on that socket. The other ranks fetch it. */
int node_create(struct node *node, struct listener *segment_socket);
int node_fetch(struct node *node);
/* The first barrier, after which every rank has mapped the segment. */
int node_await_joined(struct node *node);
void node_leave(struct node *node);

/* The barrier that ends a step. Given a call, it checks that all ranks are making the same one. */
int node_sync(struct node *node, const struct call *call);

/* For the leader to call while it waits for other nodes. Fails if a rank of this one has. */
int node_watch(struct node *node);

/* Fails if a rank has failed or died. With needs_all, it also fails if one has finalized. */
int node_check(const struct node *node, bool needs_all);

/* Passes the current error on to the node's other ranks, unless one of them was first. */
void node_fail(struct node *node, int rc);

static inline struct node_flag *node_flag(const struct node *node, int id, uint64_t step)
{
    return &node->segment->slots[id].flags[step & 1];
}

static inline char *node_buffer(const struct node *node, int id, uint64_t step, size_t bytes)
{
    return bytes <= NODE_INLINE_BYTES ? node_flag(node, id, step)->payload
                                      : node->segment->slots[id].buffers[step & 1];
}

/* Where to write this many bytes before the next node_sync. */
static inline char *node_send_buffer(const struct node *node, size_t bytes)
{
    return node_buffer(node, node->me, node->step + 1, bytes);
}

/* Where to read what a rank wrote before the last node_sync. */
static inline const char *node_peer_buffer(const struct node *node, int id, size_t bytes)
{
    return node_buffer(node, id, node->step, bytes);
}
