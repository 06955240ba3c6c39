/* The collectives that only move bytes. */
#include "reduce/team.h"

#include <errno.h>
#include <stdlib.h>

#define CHUNK_BYTES (128 * KIB)

static bool leads_abroad(const struct team *team, const struct call *call)
{
    return team->node.me == 0 && team_spans_nodes(team, call);
}

/* The first sync checks the call, if one is given, and there is always at least one. */
static int node_broadcast(struct node *node, const struct call *call, char *buffer, size_t bytes,
                          int root)
{
    size_t done = 0;

    do {
        size_t size = MIN(CHUNK_BYTES, bytes - done);

        if (size && node->me == root && node->size > 1)
            memcpy(node_outbox(node, size), buffer + done, size);

        int rc = node_sync(node, done ? NULL : call);
        if (rc < 0)
            return rc;
        if (size && node->me != root)
            memcpy(buffer + done, node_inbox(node, root, size), size);
        done += size;
    } while (done < bytes);
    return 0;
}

/* Ranks whose all is NULL only give. */
static int node_gather(struct node *node, const struct call *call, const char *mine, char *all)
{
    size_t done = 0, bytes = call->count;

    do {
        size_t size = MIN(CHUNK_BYTES, bytes - done);

        if (size)
            memcpy(node_outbox(node, size), mine + done, size);

        int rc = node_sync(node, done ? NULL : call);
        if (rc < 0)
            return rc;
        for (int id = 0; size && all && id < node->size; id++)
            memcpy(all + id * bytes + done, node_inbox(node, id, size), size);
        done += size;
    } while (done < bytes);
    return 0;
}

int team_barrier(struct team *team, struct call *call)
{
    int rc = node_sync(&team->node, call);

    if (rc < 0 || !team_spans_nodes(team, call))
        return rc;
    if (leads_abroad(team, call))
        rc = across_agree(&team->across, call, NULL);
    return rc < 0 ? rc : node_sync(&team->node, NULL);
}

int team_broadcast(struct team *team, struct call *call, void *buffer)
{
    struct node *node = &team->node;
    int root = call->scope == DISTSPAWN_NODE ? call->root : card_find(node->card, call->root);
    /* Where the root is on another node, the bytes go round this one afterwards. */
    size_t before = root >= 0 ? call->count : 0;
    int rc = node_broadcast(node, call, buffer, before, root);

    if (rc < 0 || !team_spans_nodes(team, call))
        return rc;
    if (leads_abroad(team, call) && (rc = across_agree(&team->across, call, NULL)) == 0)
        rc = across_broadcast(&team->across, buffer, call->count,
                              roster_find(&team->roster, call->root));
    return rc < 0 ? rc : node_broadcast(node, NULL, buffer, call->count - before, 0);
}

static bool are_ranks_in_node_order(const struct roster *roster)
{
    int next = 0;

    for (const struct card *card = roster->cards; card < roster->cards + roster->count; card++)
        for (int id = 0; id < card->head.rank_count; id++)
            if (card->ranks[id] != next++)
                return false;
    return true;
}

static void sort_by_rank(const struct roster *roster, char *all, const char *by_node, size_t bytes)
{
    for (const struct card *card = roster->cards; card < roster->cards + roster->count; card++)
        for (int id = 0; id < card->head.rank_count; id++, by_node += bytes)
            memcpy(all + card->ranks[id] * bytes, by_node, bytes);
}

static int gather_at_leader(struct team *team, struct call *call, const void *mine, char *all,
                            size_t total)
{
    const struct roster *roster = &team->roster;
    char *by_node = are_ranks_in_node_order(roster) ? all : malloc(total);
    size_t offset = 0;

    if (!by_node)
        return error_no_memory();
    for (int index = 0; index < team->node_index; index++)
        offset += roster->cards[index].head.rank_count * call->count;

    int rc = node_gather(&team->node, call, mine, by_node + offset);
    if (rc == 0 && leads_abroad(team, call) && (rc = across_agree(&team->across, call, NULL)) == 0)
        rc = across_allgather(&team->across, by_node, call->count);
    if (by_node != all) {
        if (rc == 0)
            sort_by_rank(roster, all, by_node, call->count);
        free(by_node);
    }
    return rc;
}

int team_allgather(struct team *team, struct call *call, const void *mine, void *all,
                   int world_size)
{
    struct node *node = &team->node;
    size_t total = call->count * world_size;

    if (total == 0)
        return team_barrier(team, call);
    if (call->scope == DISTSPAWN_NODE)
        return node_gather(node, call, mine, all);

    int rc = node->me == 0 ? gather_at_leader(team, call, mine, all, total)
                           : node_gather(node, call, mine, NULL);
    return rc < 0 ? rc : node_broadcast(node, NULL, all, total, 0);
}
