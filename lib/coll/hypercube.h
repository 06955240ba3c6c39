/*
 * Nodes as the corners of a hypercube, so that each talks to a logarithm of the others. Where their
 * number is no power of two, the first corners have a guest, the next node, for which they speak.
 */
#pragma once

#include <stdbool.h>

struct hypercube {
    int node, nodes;
    int vertices;    /* a power of two */
    int vertex;      /* ours, or our host's */
    int paired_node; /* our guest or host, or -1 */
    bool is_extra;
};

static inline int hypercube_vertex_of(const struct hypercube *hypercube, int node)
{
    int extras = hypercube->nodes - hypercube->vertices;

    return node < 2 * extras ? node / 2 : node - extras;
}

/* The node at a corner. One corner past the last gives the number of nodes. */
static inline int hypercube_node_at(const struct hypercube *hypercube, int vertex)
{
    int extras = hypercube->nodes - hypercube->vertices;

    return vertex < extras ? 2 * vertex : vertex + extras;
}

static inline struct hypercube hypercube_of(int node, int nodes)
{
    struct hypercube hypercube = {
        .node = node, .nodes = nodes, .vertices = 1 << (31 - __builtin_clz(nodes))};

    hypercube.vertex = hypercube_vertex_of(&hypercube, node);
    hypercube.paired_node = node < 2 * (nodes - hypercube.vertices) ? node ^ 1 : -1;
    hypercube.is_extra = hypercube.paired_node >= 0 && (node & 1);
    return hypercube;
}

/* The node across the edge that a single bit names. */
static inline int hypercube_partner(const struct hypercube *hypercube, int bit)
{
    return hypercube_node_at(hypercube, hypercube->vertex ^ bit);
}

/* For struct transfer: round 0 is a guest's report to its host, and the last is the answer. */
static inline int hypercube_round(int bit)
{
    return __builtin_ctz(bit) + 1;
}

static inline bool hypercube_are_neighbours(const struct hypercube *hypercube, int node)
{
    int vertex = hypercube_vertex_of(hypercube, node);

    return node == hypercube->paired_node ||
           (!hypercube->is_extra && node == hypercube_node_at(hypercube, vertex) &&
            __builtin_popcount(vertex ^ hypercube->vertex) == 1);
}
