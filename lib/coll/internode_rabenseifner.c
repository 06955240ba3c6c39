/*
 * Rabenseifner's all-reduce: a reduce-scatter by recursive halving, after which each vertex holds
 * one reduced part, and then an all-gather by recursive doubling.
 */
#include "coll/internode.h"

struct part {
    size_t start, size; /* in bytes */
};

struct split {
    struct part kept, given;
};

static struct split split_part(struct part part, size_t element, bool keeps_upper)
{
    struct part lower = {part.start, part.size / element / 2 * element};
    struct part upper = {part.start + lower.size, part.size - lower.size};

    return keeps_upper ? (struct split){upper, lower} : (struct split){lower, upper};
}

static int reduce_from(struct internode *internode, const struct vector *vector, const char *in,
                       struct part part, int bit)
{
    const struct hypercube *hypercube = &internode->hypercube;
    size_t element = type_size(vector->type);

    if (bit == hypercube->vertices)
        return 0;

    struct split split = split_part(part, element, hypercube->vertex & bit);
    int peer = hypercube_partner(hypercube, bit), round = hypercube_round(bit);
    char *kept = vector->out + split.kept.start;
    int rc = transport_transfer(internode->transport,
                                &(struct transfer){peer, peer, in + split.given.start,
                                                   internode->scratch, split.given.size,
                                                   split.kept.size, round});
    if (rc < 0)
        return rc;
    vector_reduce(vector, kept, in + split.kept.start, internode->scratch,
                  split.kept.size / element);
    rc = reduce_from(internode, vector, vector->out, split.kept, bit * 2);
    if (rc < 0)
        return rc;
    return transport_transfer(internode->transport,
                              &(struct transfer){peer, peer, kept, vector->out + split.given.start,
                                                 split.kept.size, split.given.size,
                                                 2 * hypercube_round(hypercube->vertices) - round});
}

int internode_rabenseifner(struct internode *internode, const struct vector *vector)
{
    const struct hypercube *hypercube = &internode->hypercube;
    struct part whole = {0, vector->count * type_size(vector->type)};
    int last_round = 2 * hypercube_round(hypercube->vertices), rc;

    if (hypercube->paired_node == NOBODY)
        return reduce_from(internode, vector, vector->in, whole, 1);
    if (hypercube->is_extra) {
        rc = internode_send(internode, hypercube->paired_node, vector->in, whole.size, 0);
        return rc < 0 ? rc
                      : internode_receive(internode, hypercube->paired_node, vector->out,
                                          whole.size, last_round);
    }
    if ((rc = internode_receive(internode, hypercube->paired_node, internode->scratch, whole.size,
                                0)) < 0)
        return rc;
    vector_reduce(vector, vector->out, vector->in, internode->scratch, vector->count);
    rc = reduce_from(internode, vector, vector->out, whole, 1);
    return rc < 0 ? rc
                  : internode_send(internode, hypercube->paired_node, vector->out, whole.size,
                                   last_round);
}
