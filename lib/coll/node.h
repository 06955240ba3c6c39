/*
 * The ranks of one node, in lockstep over shared memory.
 *
 * A rank writes to its outbox and calls node_sync, after which it may read everyone's until it next
 * writes. Boxes are used in turn, so one sync a round is enough.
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

/* One cache line, with one writer. A small payload travels with the flag that announces it. */
struct node_flag {
    alignas(128) atomic_uint step; /* 128, as a CPU may fetch lines in pairs */
    struct call call;
    char payload[NODE_INLINE_BYTES];
};

struct rank_slot {
    struct node_flag flags[2];
    alignas(128) atomic_bool joined;
    atomic_bool finished; /* it has finalized, as against died */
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
    /* The node's sums on their way through the network. */
    alignas(4096) char partials[NODE_PARTIALS][NODE_PARTIAL_BYTES];
    struct rank_slot slots[];
};

struct node {
    struct node_segment *segment;
    int memory; /* the descriptor, on which each rank locks a byte for as long as it lives */
    int me, size;
    const struct peer_info *peer_info;
    uint64_t step; /* syncs so far */
    double timeout;
    atomic_bool interrupted; /* by another thread, or a signal handler */
    bool is_close_pair;      /* two ranks, on one NUMA node */
    int spins;               /* how long to spin before yielding; it adapts */
};

/* The leader's socket, which must exist before its card is sent. */
struct listener;
int node_listen(struct listener **segment_socket, struct peer_header *head);

/* The leader makes the memory and hands it out at the door; the others fetch it. */
int node_create(struct node *node, struct listener *segment_socket);
int node_fetch(struct node *node);
/* The first sync, after which all have joined. */
int node_settle(struct node *node);
void node_leave(struct node *node);

/* With a call, it also checks that all ranks are making the same one. */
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

/* Where to write so many bytes before the next sync, and to read them after it. */
static inline char *node_send_buffer(const struct node *node, size_t bytes)
{
    return node_buffer(node, node->me, node->step + 1, bytes);
}

static inline const char *node_peer_buffer(const struct node *node, int id, size_t bytes)
{
    return node_buffer(node, id, node->step, bytes);
}
