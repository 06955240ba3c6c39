#include "boot/peer_table.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define garbled()     \
    error_set(EPROTO, \
              "the rendezvous gave a garbled answer; do all ranks use the same libdistspawn?")

static size_t ranks_size(const struct peer_header *head)
{
    return head->rank_count * sizeof(int32_t);
}

size_t peer_info_size(const struct peer_header *head)
{
    return sizeof *head + ranks_size(head) + head->address_size;
}

void peer_info_write(char *bytes, const struct peer_info *peer_info)
{
    bytes = mempcpy(bytes, &peer_info->head, sizeof peer_info->head);
    bytes = mempcpy(bytes, peer_info->ranks, ranks_size(&peer_info->head));
    if (peer_info->head.address_size > 0)
        memcpy(bytes, peer_info->address, peer_info->head.address_size);
}

static bool read_head(struct peer_header *head, const char *bytes, size_t size)
{
    if (size < sizeof *head)
        return false;
    memcpy(head, bytes, sizeof *head);
    head->name[sizeof head->name - 1] = '\0';
    head->segment_socket[sizeof head->segment_socket - 1] =
        head->segment_secret[sizeof head->segment_secret - 1] = '\0';
    return head->status <= 0 && head->status > -4096 && head->rank_count >= 1 &&
           head->rank_count <= PEER_RANKS_MAX && head->address_size >= 0 &&
           head->address_size <= PEER_ADDRESS_MAX && peer_info_size(head) <= size;
}

/* Returns the card's size. */
static int read_peer_info(struct peer_table *peer_table, const char *bytes, size_t size,
                          int world_size)
{
    struct peer_header head;

    if (!read_head(&head, bytes, size))
        return garbled();
    if (peer_table->count == peer_table->capacity) {
        struct peer_info *entries =
            reallocarray(peer_table->entries, 2 * peer_table->capacity + 1, sizeof *entries);

        if (!entries)
            return error_no_memory();
        peer_table->entries = entries;
        peer_table->capacity = 2 * peer_table->capacity + 1;
    }

    size_t body_size = peer_info_size(&head) - sizeof head;
    int32_t *body = calloc(1, body_size + 1); /* a failure's text ends in a NUL */
    if (!body)
        return error_no_memory();
    memcpy(body, bytes + sizeof head, body_size);
    peer_table->entries[peer_table->count++] =
        (struct peer_info){head, body, (char *)(body + head.rank_count)};
    for (int i = 0; i < head.rank_count; i++)
        if (body[i] < 0 || body[i] >= world_size)
            return garbled();
    return (int)peer_info_size(&head);
}

int peer_table_read(struct peer_table *peer_table, const char *bytes, size_t size, int world_size)
{
    size_t used = 0;

    do {
        int rc = read_peer_info(peer_table, bytes + used, size - used, world_size);

        if (rc < 0)
            return rc;
        used += rc;
    } while (used < size);
    return 0;
}

static int compare_peers(const void *a, const void *b)
{
    const struct peer_info *left = a, *right = b;

    if (left->head.node_index != right->head.node_index)
        return left->head.node_index < right->head.node_index ? -1 : 1;
    return left->ranks[0] - right->ranks[0];
}

int peer_table_complete(struct peer_table *peer_table, int world_size)
{
    bool *seen = calloc(world_size, sizeof *seen);
    int listed = 0, distinct = 0;

    if (!seen)
        return error_no_memory();
    for (const struct peer_info *peer_info = peer_table->entries;
         peer_info < peer_table->entries + peer_table->count; peer_info++) {
        for (int i = 0; i < peer_info->head.rank_count; i++, listed++) {
            distinct += !seen[peer_info->ranks[i]];
            seen[peer_info->ranks[i]] = true;
        }
    }
    free(seen);
    if (listed != world_size || distinct != world_size)
        return garbled();
    qsort(peer_table->entries, peer_table->count, sizeof *peer_table->entries, compare_peers);

    int rc = 0;
    for (int i = 0; rc == 0 && i < peer_table->count; i++)
        rc = peer_info_check(&peer_table->entries[i]);
    return rc;
}

int peer_info_check(const struct peer_info *peer_info)
{
    if (peer_info->head.status < 0)
        return error_set(-peer_info->head.status, "rank %d on %s cannot start: %s",
                         peer_info->ranks[0], peer_info->head.name, peer_info->address);
    return 0;
}

int peer_info_find(const struct peer_info *peer_info, int rank)
{
    for (int id = 0; id < peer_info->head.rank_count; id++)
        if (peer_info->ranks[id] == rank)
            return id;
    return -1;
}

int peer_table_find(const struct peer_table *peer_table, int rank)
{
    for (int i = 0; i < peer_table->count; i++)
        if (peer_info_find(&peer_table->entries[i], rank) >= 0)
            return i;
    return -1;
}

void peer_table_clear(struct peer_table *peer_table)
{
    for (int i = 0; i < peer_table->count; i++)
        free(peer_table->entries[i].ranks);
    free(peer_table->entries);
    *peer_table = (struct peer_table){0};
}
