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

void peer_info_write(char *bytes, const struct peer_info *peer)
{
    bytes = mempcpy(bytes, &peer->head, sizeof peer->head);
    bytes = mempcpy(bytes, peer->ranks, ranks_size(&peer->head));
    if (peer->head.address_size > 0)
        memcpy(bytes, peer->address, peer->head.address_size);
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

/* Appends one entry, and returns its size on the wire. */
static int read_peer_info(struct peer_table *table, const char *bytes, size_t size, int world_size)
{
    struct peer_header head;

    if (!read_head(&head, bytes, size))
        return garbled();
    if (table->count == table->capacity) {
        struct peer_info *entries =
            reallocarray(table->entries, 2 * table->capacity + 1, sizeof *entries);

        if (!entries)
            return error_no_memory();
        table->entries = entries;
        table->capacity = 2 * table->capacity + 1;
    }

    size_t body_size = peer_info_size(&head) - sizeof head;
    int32_t *body = calloc(1, body_size + 1); /* an error message needs a final NUL */
    if (!body)
        return error_no_memory();
    memcpy(body, bytes + sizeof head, body_size);
    table->entries[table->count++] =
        (struct peer_info){head, body, (char *)(body + head.rank_count)};
    for (int i = 0; i < head.rank_count; i++)
        if (body[i] < 0 || body[i] >= world_size)
            return garbled();
    return (int)peer_info_size(&head);
}

int peer_table_read(struct peer_table *table, const char *bytes, size_t size, int world_size)
{
    size_t used = 0;

    do {
        int rc = read_peer_info(table, bytes + used, size - used, world_size);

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

int peer_table_complete(struct peer_table *table, int world_size)
{
    bool *seen = calloc(world_size, sizeof *seen);
    int listed = 0, distinct = 0;

    if (!seen)
        return error_no_memory();
    for (const struct peer_info *peer = table->entries; peer < table->entries + table->count;
         peer++) {
        for (int i = 0; i < peer->head.rank_count; i++, listed++) {
            distinct += !seen[peer->ranks[i]];
            seen[peer->ranks[i]] = true;
        }
    }
    free(seen);
    if (listed != world_size || distinct != world_size)
        return garbled();
    qsort(table->entries, table->count, sizeof *table->entries, compare_peers);

    int rc = 0;
    for (int i = 0; rc == 0 && i < table->count; i++)
        rc = peer_info_check(&table->entries[i]);
    return rc;
}

int peer_info_check(const struct peer_info *peer)
{
    if (peer->head.status < 0)
        return error_set(-peer->head.status, "rank %d on %s cannot start: %s", peer->ranks[0],
                         peer->head.name, peer->address);
    return 0;
}

int peer_info_find(const struct peer_info *peer, int rank)
{
    for (int id = 0; id < peer->head.rank_count; id++)
        if (peer->ranks[id] == rank)
            return id;
    return -1;
}

int peer_table_find(const struct peer_table *table, int rank)
{
    for (int i = 0; i < table->count; i++)
        if (peer_info_find(&table->entries[i], rank) >= 0)
            return i;
    return -1;
}

void peer_table_clear(struct peer_table *table)
{
    for (int i = 0; i < table->count; i++)
        free(table->entries[i].ranks);
    free(table->entries);
    *table = (struct peer_table){0};
}
