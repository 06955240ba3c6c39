/* Barrier, broadcast and all-gather, which move bytes without reducing them. */
#include "coll/communicator.h"

#include <errno.h>
#include <stdlib.h>

#define CHUNK_BYTES (128 * KIB)

static bool is_internode_leader(const struct communicator *comm, const struct call *call)
{
    return comm->node.me == 0 && comm_spans_nodes(comm, call);
}

/*
 * It passes at least one barrier even for no bytes, and compares the call, if given, in the first.
 */
static int node_broadcast(struct node *node, const struct call *call, char *buffer, size_t bytes,
                          int root)
{
    size_t done = 0;

    do {
        size_t size = MIN(CHUNK_BYTES, bytes - done);

        if (size && node->me == root && node->size > 1)
            memcpy(node_send_buffer(node, size), buffer + done, size);

        int rc = node_sync(node, done ? NULL : call);
        if (rc < 0)
            return rc;
        if (size && node->me != root)
            memcpy(buffer + done, node_peer_buffer(node, root, size), size);
        done += size;
    } while (done < bytes);
    return 0;
}

/* A rank that passes NULL for all contributes its bytes but receives nothing. */
static int node_gather(struct node *node, const struct call *call, const char *mine, char *all)
{
    size_t done = 0, bytes = call->count;

    do {
        size_t size = MIN(CHUNK_BYTES, bytes - done);

        if (size)
            memcpy(node_send_buffer(node, size), mine + done, size);

        int rc = node_sync(node, done ? NULL : call);
        if (rc < 0)
            return rc;
        for (int id = 0; size && all && id < node->size; id++)
            memcpy(all + id * bytes + done, node_peer_buffer(node, id, size), size);
        done += size;
    } while (done < bytes);
    return 0;
}

int comm_barrier(struct communicator *comm, struct call *call)
{
    int rc = node_sync(&comm->node, call);

    if (rc < 0 || !comm_spans_nodes(comm, call))
        return rc;
    if (is_internode_leader(comm, call))
        rc = internode_agree(&comm->internode, call, NULL);
    return rc < 0 ? rc : node_sync(&comm->node, NULL);
}

int comm_broadcast(struct communicator *comm, struct call *call, void *buffer)
{
    struct node *node = &comm->node;
    int root =
        call->scope == DISTSPAWN_NODE ? call->root : peer_info_find(node->peer_info, call->root);
    /* If the root is on this node, its ranks get the bytes before the other nodes. Else after. */
    size_t before = root >= 0 ? call->count : 0;
    int rc = node_broadcast(node, call, buffer, before, root);

    if (rc < 0 || !comm_spans_nodes(comm, call))
        return rc;
    if (is_internode_leader(comm, call) &&
        (rc = internode_agree(&comm->internode, call, NULL)) == 0)
        rc = internode_broadcast(&comm->internode, buffer, call->count,
                                 peer_table_find(&comm->peer_table, call->root));
    return rc < 0 ? rc : node_broadcast(node, NULL, buffer, call->count - before, 0);
}

static bool are_ranks_in_node_order(const struct peer_table *peer_table)
{
    int next = 0;

    for (const struct peer_info *peer_info = peer_table->entries;
         peer_info < peer_table->entries + peer_table->count; peer_info++)
        for (int id = 0; id < peer_info->head.rank_count; id++)
            if (peer_info->ranks[id] != next++)
                return false;
    return true;
}

static void sort_by_rank(const struct peer_table *peer_table, char *all, const char *by_node,
                         size_t bytes)
{
    for (const struct peer_info *peer_info = peer_table->entries;
         peer_info < peer_table->entries + peer_table->count; peer_info++)
        for (int id = 0; id < peer_info->head.rank_count; id++, by_node += bytes)
            memcpy(all + peer_info->ranks[id] * bytes, by_node, bytes);
}

static int gather_at_leader(struct communicator *comm, struct call *call, const void *mine,
                            char *all, size_t total)
{
    const struct peer_table *peer_table = &comm->peer_table;
    char *by_node = are_ranks_in_node_order(peer_table) ? all : malloc(total);
    size_t offset = 0;

    if (!by_node)
        return error_no_memory();
    for (int index = 0; index < comm->node_index; index++)
        offset += peer_table->entries[index].head.rank_count * call->count;

    int rc = node_gather(&comm->node, call, mine, by_node + offset);
    if (rc == 0 && is_internode_leader(comm, call) &&
        (rc = internode_agree(&comm->internode, call, NULL)) == 0)
        rc = internode_allgather(&comm->internode, by_node, call->count);
    if (by_node != all) {
        if (rc == 0)
            sort_by_rank(peer_table, all, by_node, call->count);
        free(by_node);
    }
    return rc;
}

int comm_allgather(struct communicator *comm, struct call *call, const void *mine, void *all,
                   int world_size)
{
    struct node *node = &comm->node;
    size_t total = call->count * world_size;

    if (total == 0)
        return comm_barrier(comm, call);
    if (call->scope == DISTSPAWN_NODE)
        return node_gather(node, call, mine, all);

    int rc = node->me == 0 ? gather_at_leader(comm, call, mine, all, total)
                           : node_gather(node, call, mine, NULL);
    return rc < 0 ? rc : node_broadcast(node, NULL, all, total, 0);
}
