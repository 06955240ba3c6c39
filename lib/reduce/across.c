/* The choice of an algorithm for the all-reduce among leaders. */
#include "reduce/across.h"

/* More nodes mean more rounds that carry everything, so halving takes over sooner. */
#define RIDER_BYTES_AMONG_MANY (16 * KIB)
#define RING_SEGMENT_BYTES (32 * KIB)

int across_allreduce(struct across *across, struct call *call, const struct vector *vector)
{
    const struct cube *cube = &across->cube;
    size_t bytes = vector->count * type_size(vector->type);

    if (call && bytes <= (cube->nodes == 2 ? ACROSS_RIDER_BYTES : RIDER_BYTES_AMONG_MANY))
        return across_agree(across, call, vector);

    int rc = call ? across_agree(across, call, NULL) : 0;
    if (rc < 0)
        return rc;
    /* A guest doubles its host's traffic. A ring has none, but takes a round for each node. */
    if (cube->nodes > cube->corners && bytes / cube->nodes >= RING_SEGMENT_BYTES)
        return across_ring(across, vector);
    return across_halving(across, vector);
}
