/* Recursive doubling: the fewest rounds, each with the whole message. */
#include "reduce/across.h"

struct message {
    struct call call;
    alignas(64) char rider[ACROSS_RIDER_BYTES];
};

_Static_assert(2 * sizeof(struct message) <= ACROSS_CHUNK_BYTES, "both fit in the scratch space");

struct doubling {
    struct across *across;
    const struct vector *rider;
    struct message *mine, *theirs;
    size_t size;
};

/* Sends ours if asked, and takes in a peer's. Both ends fold the lower node's first. */
static int merge(const struct doubling *doubling, int peer, bool sends, int round)
{
    const struct across *across = doubling->across;
    const struct card *cards = across->roster->cards;
    struct message *mine = doubling->mine, *theirs = doubling->theirs;
    bool we_are_lower = across->cube.node < peer;
    /* There is room for any message, as the peer may be making another call. */
    int rc = net_transfer(across->net, &(struct transfer){sends ? peer : NOBODY, peer, mine, theirs,
                                                          doubling->size, sizeof *theirs, round});

    if (rc < 0)
        return rc;
    if (!call_matches(&mine->call, &theirs->call))
        return call_mismatch(cards[across->cube.node].ranks[0], &mine->call, cards[peer].ranks[0],
                             &theirs->call);
    mine->call.weight += theirs->call.weight;
    if (doubling->rider)
        vector_fold(doubling->rider, mine->rider, (we_are_lower ? mine : theirs)->rider,
                    (we_are_lower ? theirs : mine)->rider, doubling->rider->count);
    return 0;
}

static int run_doubling(const struct doubling *doubling)
{
    struct across *across = doubling->across;
    const struct cube *cube = &across->cube;
    int last_round = cube_round(cube->corners), rc = 0;

    if (cube->is_guest) {
        rc = across_send(across, cube->mate, doubling->mine, doubling->size, 0);
        return rc < 0
                   ? rc
                   : across_receive(across, cube->mate, doubling->mine, doubling->size, last_round);
    }
    if (cube->mate != NOBODY)
        rc = merge(doubling, cube->mate, false, 0);
    for (int bit = 1; rc == 0 && bit < cube->corners; bit *= 2)
        rc = merge(doubling, cube_partner(cube, bit), true, cube_round(bit));
    if (rc == 0 && cube->mate != NOBODY)
        rc = across_send(across, cube->mate, doubling->mine, doubling->size, last_round);
    return rc;
}

int across_agree(struct across *across, struct call *call, const struct vector *rider)
{
    struct message *mine = (struct message *)across->scratch;
    size_t bytes = rider ? rider->count * type_size(rider->type) : 0;
    struct doubling doubling = {across, rider, mine, mine + 1,
                                offsetof(struct message, rider) + bytes};

    mine->call = *call;
    if (bytes)
        memcpy(mine->rider, rider->in, bytes);

    int rc = run_doubling(&doubling);
    if (rc == 0 && bytes)
        memcpy(rider->out, mine->rider, bytes);
    call->weight = mine->call.weight;
    return rc;
}
