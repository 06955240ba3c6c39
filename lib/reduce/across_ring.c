/* The ring all-reduce: each segment goes round once to be reduced, and once more to be spread. */
#include "reduce/across.h"

#define ROUNDS_MAX 16 /* that earn more patience */

static size_t segment_start(const struct vector *vector, int segment, int nodes)
{
    return vector->count * segment / nodes * type_size(vector->type);
}

int across_ring(struct across *across, const struct vector *vector)
{
    int node = across->cube.node, nodes = across->cube.nodes;
    struct transfer transfer = {.to = (node + 1) % nodes, .from = (node + nodes - 1) % nodes};

    for (int step = 0; step < 2 * (nodes - 1); step++) {
        int sent = (node - step + 2 * nodes) % nodes, received = (sent + nodes - 1) % nodes;
        size_t out_start = segment_start(vector, sent, nodes);
        size_t in_start = segment_start(vector, received, nodes);
        bool reduces = step < nodes - 1;

        transfer.out = (step == 0 ? vector->in : vector->out) + out_start;
        transfer.out_size = segment_start(vector, sent + 1, nodes) - out_start;
        transfer.in = reduces ? across->scratch : vector->out + in_start;
        transfer.in_size = segment_start(vector, received + 1, nodes) - in_start;
        transfer.round = MIN(step, ROUNDS_MAX);

        int rc = net_transfer(across->net, &transfer);
        if (rc < 0)
            return rc;
        if (reduces)
            vector_fold(vector, vector->out + in_start, across->scratch, vector->in + in_start,
                        transfer.in_size / type_size(vector->type));
    }
    return 0;
}
