/* The ring all-reduce: each segment goes round once to be reduced, and once more to be copied. */
#include "coll/internode.h"

#define ROUNDS_MAX 16 /* later rounds get no longer a timeout; see struct transfer */

static size_t segment_start(const struct vector *vector, int segment, int nodes)
{
    return vector->count * segment / nodes * type_size(vector->type);
}

int internode_ring(struct internode *internode, const struct vector *vector)
{
    int node = internode->hypercube.node, nodes = internode->hypercube.nodes;
    struct transfer transfer = {.to = (node + 1) % nodes, .from = (node + nodes - 1) % nodes};

    for (int step = 0; step < 2 * (nodes - 1); step++) {
        int sent = (node - step + 2 * nodes) % nodes, received = (sent + nodes - 1) % nodes;
        size_t out_start = segment_start(vector, sent, nodes);
        size_t in_start = segment_start(vector, received, nodes);
        bool reduces = step < nodes - 1;

        transfer.out = (step == 0 ? vector->in : vector->out) + out_start;
        transfer.out_size = segment_start(vector, sent + 1, nodes) - out_start;
        transfer.in = reduces ? internode->scratch : vector->out + in_start;
        transfer.in_size = segment_start(vector, received + 1, nodes) - in_start;
        transfer.round = MIN(step, ROUNDS_MAX);

        int rc = transport_transfer(internode->transport, &transfer);
        if (rc < 0)
            return rc;
        if (reduces)
            vector_reduce(vector, vector->out + in_start, internode->scratch, vector->in + in_start,
                          transfer.in_size / type_size(vector->type));
    }
    return 0;
}
