/*
 * Nodes as the corners of a hypercube, so that each talks to a logarithm of the others. Where their
 * number is no power of two, the first corners have a guest, the next node, for which they speak.
 */
#pragma once

#include <stdbool.h>

struct cube {
    int node, nodes;
    int corners; /* a power of two */
    int corner;  /* ours, or our host's */
    int mate;    /* our guest or host, or -1 */
    bool is_guest;
};

static inline int cube_corner_of(const struct cube *cube, int node)
{
    int guests = cube->nodes - cube->corners;

    return node < 2 * guests ? node / 2 : node - guests;
}

/* The node at a corner. One corner past the last gives the number of nodes. */
static inline int cube_node_at(const struct cube *cube, int corner)
{
    int guests = cube->nodes - cube->corners;

    return corner < guests ? 2 * corner : corner + guests;
}

static inline struct cube cube_of(int node, int nodes)
{
    struct cube cube = {.node = node, .nodes = nodes, .corners = 1 << (31 - __builtin_clz(nodes))};

    cube.corner = cube_corner_of(&cube, node);
    cube.mate = node < 2 * (nodes - cube.corners) ? node ^ 1 : -1;
    cube.is_guest = cube.mate >= 0 && (node & 1);
    return cube;
}

/* The node across the edge that a single bit names. */
static inline int cube_partner(const struct cube *cube, int bit)
{
    return cube_node_at(cube, cube->corner ^ bit);
}

/* For struct transfer: round 0 is a guest's report to its host, and the last is the answer. */
static inline int cube_round(int bit)
{
    return __builtin_ctz(bit) + 1;
}

static inline bool cube_are_neighbours(const struct cube *cube, int node)
{
    int corner = cube_corner_of(cube, node);

    return node == cube->mate || (!cube->is_guest && node == cube_node_at(cube, corner) &&
                                  __builtin_popcount(corner ^ cube->corner) == 1);
}
