#include "boot/roster.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define garbled()     \
    error_set(EPROTO, \
              "the rendezvous gave a garbled answer; do all ranks use the same libdistspawn?")

static size_t ranks_size(const struct card_head *head)
{
    return head->rank_count * sizeof(int32_t);
}

size_t card_size(const struct card_head *head)
{
    return sizeof *head + ranks_size(head) + head->address_size;
}

void card_write(char *bytes, const struct card *card)
{
    bytes = mempcpy(bytes, &card->head, sizeof card->head);
    bytes = mempcpy(bytes, card->ranks, ranks_size(&card->head));
    if (card->head.address_size > 0)
        memcpy(bytes, card->address, card->head.address_size);
}

static bool read_head(struct card_head *head, const char *bytes, size_t size)
{
    if (size < sizeof *head)
        return false;
    memcpy(head, bytes, sizeof *head);
    head->name[sizeof head->name - 1] = '\0';
    head->door[sizeof head->door - 1] = head->door_key[sizeof head->door_key - 1] = '\0';
    return head->status <= 0 && head->status > -4096 && head->rank_count >= 1 &&
           head->rank_count <= CARD_RANKS_MAX && head->address_size >= 0 &&
           head->address_size <= CARD_ADDRESS_MAX && card_size(head) <= size;
}

/* Returns the card's size. */
static int read_card(struct roster *roster, const char *bytes, size_t size, int world_size)
{
    struct card_head head;

    if (!read_head(&head, bytes, size))
        return garbled();
    if (roster->count == roster->capacity) {
        struct card *cards = reallocarray(roster->cards, 2 * roster->capacity + 1, sizeof *cards);

        if (!cards)
            return error_no_memory();
        roster->cards = cards;
        roster->capacity = 2 * roster->capacity + 1;
    }

    size_t body_size = card_size(&head) - sizeof head;
    int32_t *body = calloc(1, body_size + 1); /* a failure's text ends in a NUL */
    if (!body)
        return error_no_memory();
    memcpy(body, bytes + sizeof head, body_size);
    roster->cards[roster->count++] = (struct card){head, body, (char *)(body + head.rank_count)};
    for (int i = 0; i < head.rank_count; i++)
        if (body[i] < 0 || body[i] >= world_size)
            return garbled();
    return (int)card_size(&head);
}

int roster_read(struct roster *roster, const char *bytes, size_t size, int world_size)
{
    size_t used = 0;

    do {
        int rc = read_card(roster, bytes + used, size - used, world_size);

        if (rc < 0)
            return rc;
        used += rc;
    } while (used < size);
    return 0;
}

static int compare_cards(const void *a, const void *b)
{
    const struct card *left = a, *right = b;

    if (left->head.node_index != right->head.node_index)
        return left->head.node_index < right->head.node_index ? -1 : 1;
    return left->ranks[0] - right->ranks[0];
}

int roster_complete(struct roster *roster, int world_size)
{
    bool *seen = calloc(world_size, sizeof *seen);
    int listed = 0, distinct = 0;

    if (!seen)
        return error_no_memory();
    for (const struct card *card = roster->cards; card < roster->cards + roster->count; card++) {
        for (int i = 0; i < card->head.rank_count; i++, listed++) {
            distinct += !seen[card->ranks[i]];
            seen[card->ranks[i]] = true;
        }
    }
    free(seen);
    if (listed != world_size || distinct != world_size)
        return garbled();
    qsort(roster->cards, roster->count, sizeof *roster->cards, compare_cards);

    int rc = 0;
    for (int i = 0; rc == 0 && i < roster->count; i++)
        rc = card_check(&roster->cards[i]);
    return rc;
}

int card_check(const struct card *card)
{
    if (card->head.status < 0)
        return error_set(-card->head.status, "rank %d on %s cannot start: %s", card->ranks[0],
                         card->head.name, card->address);
    return 0;
}

int card_find(const struct card *card, int rank)
{
    for (int id = 0; id < card->head.rank_count; id++)
        if (card->ranks[id] == rank)
            return id;
    return -1;
}

int roster_find(const struct roster *roster, int rank)
{
    for (int i = 0; i < roster->count; i++)
        if (card_find(&roster->cards[i], rank) >= 0)
            return i;
    return -1;
}

void roster_clear(struct roster *roster)
{
    for (int i = 0; i < roster->count; i++)
        free(roster->cards[i].ranks);
    free(roster->cards);
    *roster = (struct roster){0};
}
