/*
 * Rabenseifner's all-reduce: partners split what they hold in half until each corner has reduced a
 * part of its own, and then retrace their steps to gather the parts.
 */
#include "reduce/across.h"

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

static int reduce_from(struct across *across, const struct vector *vector, const char *in,
                       struct part part, int bit)
{
    const struct cube *cube = &across->cube;
    size_t element = type_size(vector->type);

    if (bit == cube->corners)
        return 0;

    struct split split = split_part(part, element, cube->corner & bit);
    int peer = cube_partner(cube, bit), round = cube_round(bit);
    char *kept = vector->out + split.kept.start;
    int rc = net_transfer(across->net,
                          &(struct transfer){peer, peer, in + split.given.start, across->scratch,
                                             split.given.size, split.kept.size, round});
    if (rc < 0)
        return rc;
    vector_fold(vector, kept, in + split.kept.start, across->scratch, split.kept.size / element);
    rc = reduce_from(across, vector, vector->out, split.kept, bit * 2);
    if (rc < 0)
        return rc;
    return net_transfer(across->net,
                        &(struct transfer){peer, peer, kept, vector->out + split.given.start,
                                           split.kept.size, split.given.size,
                                           2 * cube_round(cube->corners) - round});
}

int across_halving(struct across *across, const struct vector *vector)
{
    const struct cube *cube = &across->cube;
    struct part whole = {0, vector->count * type_size(vector->type)};
    int last_round = 2 * cube_round(cube->corners), rc;

    if (cube->mate == NOBODY)
        return reduce_from(across, vector, vector->in, whole, 1);
    if (cube->is_guest) {
        rc = across_send(across, cube->mate, vector->in, whole.size, 0);
        return rc < 0 ? rc
                      : across_receive(across, cube->mate, vector->out, whole.size, last_round);
    }
    if ((rc = across_receive(across, cube->mate, across->scratch, whole.size, 0)) < 0)
        return rc;
    vector_fold(vector, vector->out, vector->in, across->scratch, vector->count);
    rc = reduce_from(across, vector, vector->out, whole, 1);
    return rc < 0 ? rc : across_send(across, cube->mate, vector->out, whole.size, last_round);
}
