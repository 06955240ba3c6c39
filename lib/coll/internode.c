/* The choice of an algorithm for the all-reduce among leaders. */
#include "coll/internode.h"

/* More nodes mean more rounds that carry everything, so halving takes over sooner. */
#define PIGGYBACK_BYTES_AMONG_MANY (16 * KIB)
#define RING_SEGMENT_BYTES (32 * KIB)

int internode_allreduce(struct internode *internode, struct call *call, const struct vector *vector)
{
    const struct hypercube *hypercube = &internode->hypercube;
    size_t bytes = vector->count * type_size(vector->type);

    if (call &&
        bytes <= (hypercube->nodes == 2 ? INTERNODE_PIGGYBACK_BYTES : PIGGYBACK_BYTES_AMONG_MANY))
        return internode_agree(internode, call, vector);

    int rc = call ? internode_agree(internode, call, NULL) : 0;
    if (rc < 0)
        return rc;
    /* A guest doubles its host's traffic. A ring has none, but takes a round for each node. */
    if (hypercube->nodes > hypercube->vertices && bytes / hypercube->nodes >= RING_SEGMENT_BYTES)
        return internode_ring(internode, vector);
    return internode_rabenseifner(internode, vector);
}
