/* Broadcast and all-gather along the cube's edges. */
#include "reduce/across.h"

static int broadcast_chunk(struct across *across, char *chunk, size_t size, int root)
{
    const struct cube *cube = &across->cube;
    int from_root = cube->corner ^ cube_corner_of(cube, root),
        last_round = cube_round(cube->corners);
    int rc = 0;

    if (cube->is_guest)
        return cube->node == root ? across_send(across, cube->mate, chunk, size, 0)
                                  : across_receive(across, cube->mate, chunk, size, last_round);
    if (cube->mate == root)
        rc = across_receive(across, root, chunk, size, 0);
    /* A binomial tree: the corners that have the chunk double with each edge. */
    for (int bit = 1; rc == 0 && bit < cube->corners; bit *= 2) {
        if (from_root < bit)
            rc = across_send(across, cube_partner(cube, bit), chunk, size, cube_round(bit));
        else if (from_root < 2 * bit)
            rc = across_receive(across, cube_partner(cube, bit), chunk, size, cube_round(bit));
    }
    if (rc == 0 && cube->mate != NOBODY && cube->mate != root)
        rc = across_send(across, cube->mate, chunk, size, last_round);
    return rc;
}

int across_broadcast(struct across *across, void *buffer, size_t bytes, int root_node)
{
    int rc = 0;

    for (size_t done = 0; rc == 0 && done < bytes; done += ACROSS_CHUNK_BYTES)
        rc = broadcast_chunk(across, (char *)buffer + done, MIN(ACROSS_CHUNK_BYTES, bytes - done),
                             root_node);
    return rc;
}

struct block {
    char *data;
    size_t size;
};

/* The part of all that belongs to the nodes from first up to end. */
static struct block block_of(const struct across *across, char *all, size_t bytes, int first,
                             int end)
{
    struct block block = {all, 0};

    for (int node = 0; node < end; node++) {
        size_t size = across->roster->cards[node].head.rank_count * bytes;

        if (node < first)
            block.data += size;
        else
            block.size += size;
    }
    return block;
}

static int swap_blocks(struct across *across, char *all, size_t bytes, int bit)
{
    const struct cube *cube = &across->cube;
    int ours = cube->corner & -bit, theirs = ours ^ bit, peer = cube_partner(cube, bit);
    struct block out =
        block_of(across, all, bytes, cube_node_at(cube, ours), cube_node_at(cube, ours + bit));
    struct block in =
        block_of(across, all, bytes, cube_node_at(cube, theirs), cube_node_at(cube, theirs + bit));

    return net_transfer(across->net, &(struct transfer){peer, peer, out.data, in.data, out.size,
                                                        in.size, cube_round(bit)});
}

int across_allgather(struct across *across, char *all, size_t bytes)
{
    const struct cube *cube = &across->cube;
    size_t total = block_of(across, all, bytes, 0, cube->nodes).size;
    int guest = cube->node | 1, last_round = cube_round(cube->corners), rc = 0;

    if (cube->mate != NOBODY) {
        struct block block = block_of(across, all, bytes, guest, guest + 1);

        rc = cube->is_guest ? across_send(across, cube->mate, block.data, block.size, 0)
                            : across_receive(across, cube->mate, block.data, block.size, 0);
    }
    for (int bit = 1; rc == 0 && !cube->is_guest && bit < cube->corners; bit *= 2)
        rc = swap_blocks(across, all, bytes, bit);
    if (rc < 0 || cube->mate == NOBODY)
        return rc;
    return cube->is_guest ? across_receive(across, cube->mate, all, total, last_round)
                          : across_send(across, cube->mate, all, total, last_round);
}
