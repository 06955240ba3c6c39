/*
 * properties SEED ROUNDS [LARGEST]: makes random calls, on the job and on random groups of it, and
 * checks each against a serial reference. Rank 0 prints a digest of all its results.
 */
#include "properties.h"

#include <inttypes.h>

/* More than keep their buffers, so that some are trimmed between calls. */
#define HANDLES 7

uint64_t digest;

/* The job, or a group. */
struct handle {
    distspawn_t *ds;
    int *members[DISTSPAWN_WORLD + 1];
};

/* Of every magnitude, and often within one of a power of two, where algorithms change. */
static size_t draw_count(uint64_t *state, int largest_power)
{
    size_t power = (size_t)1 << draw(state, largest_power + 1);

    return draw(state, 2) ? power - 1 + draw(state, 3) : power + draw(state, power);
}

static void try_something(const struct handle *handle, uint64_t state, int largest_power)
{
    static property *const properties[] = {
        try_allreduce,      try_allreduce,      try_allreduce,    try_allreduce, try_allreduce,
        try_reduce_scatter, try_reduce_scatter, try_alltoall,     try_alltoall,  try_messages,
        try_broadcast,      try_allgather,      try_weighted_mean};
    struct trial trial = {.ds = handle->ds, .seed = draw(&state, UINT64_MAX)};
    uint64_t kind = draw(&state, sizeof properties / sizeof *properties), scope = draw(&state, 8);

    trial.scope = scope < 1 ? DISTSPAWN_TASK : scope < 4 ? DISTSPAWN_NODE : DISTSPAWN_WORLD;
    if (properties[kind] == try_messages)
        trial.scope = DISTSPAWN_WORLD;
    trial.type = draw(&state, DISTSPAWN_U8 + 1);
    trial.op = draw_op(&state, trial.type);
    trial.count = draw_count(&state, largest_power);
    trial.replicated = kind < 2;
    trial.size = distspawn_size(trial.ds, trial.scope);
    trial.me = distspawn_rank(trial.ds, trial.scope);
    trial.members = handle->members[trial.scope];
    properties[kind](&trial);
}

static void list_members(struct handle *handle, int job_rank)
{
    for (enum distspawn_scope scope = 0; scope <= DISTSPAWN_WORLD; scope++) {
        int *members = handle->members[scope] =
            calloc(distspawn_size(handle->ds, scope), sizeof *members);

        EXPECT(members &&
               distspawn_allgather(handle->ds, scope, &job_rank, members, sizeof job_rank) == 0);
        EXPECT(members[distspawn_rank(handle->ds, scope)] == job_rank);
    }
}

static void close_handle(struct handle *handle)
{
    for (int scope = 0; scope <= DISTSPAWN_WORLD; scope++)
        free(handle->members[scope]);
    distspawn_finalize(handle->ds);
    *handle = (struct handle){0};
}

static int color_of(uint64_t seed, int job_rank)
{
    uint64_t luck = mix(seed + job_rank);

    return luck % 8 == 0 ? -1 : (int)(luck / 8 % (1 + seed % 2));
}

static int key_of(uint64_t seed, int job_rank)
{
    return (int)(mix(~seed + job_rank) % 3) - 1;
}

static struct handle split(const struct handle *parent, uint64_t seed)
{
    int job_rank = parent->members[DISTSPAWN_TASK][0], color = color_of(seed, job_rank), size = 0,
        near = 0;
    const int *all = parent->members[DISTSPAWN_WORLD],
              *neighbours = parent->members[DISTSPAWN_NODE];
    struct handle group = {0};

    EXPECT(distspawn_split(parent->ds, color, key_of(seed, job_rank), &group.ds) == 0);
    EXPECT(!group.ds == (color < 0));
    if (!group.ds)
        return group;
    list_members(&group, job_rank);
    for (int key = -1; key <= 1; key++)
        for (int i = 0; i < distspawn_size(parent->ds, DISTSPAWN_WORLD); i++)
            if (color_of(seed, all[i]) == color && key_of(seed, all[i]) == key)
                EXPECT(group.members[DISTSPAWN_WORLD][size++] == all[i]);
    for (int i = 0; i < distspawn_size(parent->ds, DISTSPAWN_NODE); i++)
        near += color_of(seed, neighbours[i]) == color;
    EXPECT(distspawn_size(group.ds, DISTSPAWN_WORLD) == size);
    EXPECT(distspawn_size(group.ds, DISTSPAWN_NODE) == near);
    return group;
}

int main(int argc, char **argv)
{
    uint64_t state = number(argv[1]);
    struct handle handles[HANDLES] = {0};

    EXPECT(distspawn_init(&handles[0].ds, "timeout=300") == 0);

    int rank = distspawn_rank(handles[0].ds, DISTSPAWN_WORLD);
    list_members(&handles[0], rank);
    for (int i = 1; i < HANDLES; i++)
        handles[i] = split(&handles[0], draw(&state, UINT64_MAX));
    for (long round = number(argv[2]); round > 0; round--) {
        struct handle *handle = &handles[draw(&state, 2) ? 0 : draw(&state, HANDLES)];
        uint64_t seed = draw(&state, UINT64_MAX);

        if (handle->ds && handle != handles && seed % 16 == 0) { /* a group outlives its parent */
            struct handle child = split(handle, seed / 16);

            close_handle(handle);
            *handle = child;
        } else if (handle->ds) {
            try_something(handle, seed, argc > 3 ? (int)number(argv[3]) : 20);
        }
    }
    if (rank == 0)
        printf("%016" PRIx64 "\n", digest);
    for (int i = 0; i < HANDLES; i++)
        close_handle(&handles[i]);
    return 0;
}
