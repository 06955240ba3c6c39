/*
 * The allowed CPUs are cut into units (cores, or threads where cores are too few), and units that
 * are equally far from every GPU form a zone. Tasks take turns to claim one unit, the nearest
 * zones first, and may push another task into a zone that is no worse for it. That is bipartite
 * matching by augmenting paths, so the near units are as many, and as evenly split, as possible.
 * Only counts are claimed; a zone's units are dealt afterwards, in runs that share caches.
 */
#include "launch/assign_cpus.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/macros.h"

struct unit {
    int first, end; /* a range of the machine's CPUs, of which the allowed ones count */
    int zone;
};

struct zone {
    const struct cpu *sample;
    int size, free;
    bool visited;
};

struct player {
    int quota, total;
    bool stuck; /* has nothing left to claim at the current distance */
};

struct claim {
    int distance, held;
};

struct game {
    const struct request *request;
    const struct idset *allowed;
    int task_count, unit_count, zone_count;
    int spare; /* units that are left when every task has its quota */
    struct unit *units;
    struct zone *zones;
    struct player *players;
    struct claim *claims; /* a row of zones for each task */
};

static struct claim *claims_of(const struct game *game, int task)
{
    return &game->claims[(size_t)task * game->zone_count];
}

/* Sets the quotas, and returns whether they count whole cores rather than threads. */
static bool set_quotas(struct game *game)
{
    const struct request *request = game->request;
    int cores = machine_count_cores(request->machine, game->allowed),
        threads = idset_count(game->allowed);
    int tasks = game->task_count, held_cores = 0, held_threads = 0;

    for (int t = 0; t < tasks; t++) {
        game->players[t].quota =
            machine_count_cores(request->machine, &request->allocations[t].cpus);
        held_cores += game->players[t].quota;
        held_threads += idset_count(&request->allocations[t].cpus);
    }
    if (held_threads == threads) { /* each task has a mask of its own, and keeps its size */
        for (int t = 0; t < tasks && held_cores > cores; t++)
            game->players[t].quota = idset_count(&request->allocations[t].cpus);
        return held_cores <= cores;
    }

    bool whole_cores = tasks <= cores || tasks > threads;
    int units = whole_cores ? cores : threads;
    for (int t = 0; t < tasks; t++)
        game->players[t].quota = MAX(1, units / tasks);
    game->spare = units > tasks ? units % tasks : 0;
    return whole_cores;
}

static int find_zone(struct game *game, const struct cpu *cpu)
{
    int z = 0;

    while (z < game->zone_count &&
           memcmp(game->zones[z].sample->distance, cpu->distance, sizeof cpu->distance) != 0)
        z++;
    if (z == game->zone_count)
        game->zones[game->zone_count++].sample = cpu;
    return z;
}

static void cut_units(struct game *game, bool whole_cores)
{
    const struct machine *machine = game->request->machine;
    struct unit *unit = NULL;

    for (int i = 0; i < machine->cpu_count; i++) {
        const struct cpu *cpu = &machine->cpus[i];

        if (!idset_has(game->allowed, cpu->id))
            continue;
        if (!unit || !whole_cores || machine->cpus[unit->first].core != cpu->core) {
            unit = &game->units[game->unit_count++];
            *unit = (struct unit){.first = i, .zone = find_zone(game, cpu)};
            game->zones[unit->zone].size++;
        }
        unit->end = i + 1;
    }
    /* Where tasks outnumber units, each unit has room for several. */
    for (int z = 0; z < game->zone_count; z++)
        game->zones[z].free = game->zones[z].size * howmany(game->task_count, game->unit_count);
}

/* Near units are spread over a task's GPUs; far ones are kept together. */
static bool is_better(const struct claim *a, const struct claim *b)
{
    if (a->distance != b->distance)
        return a->distance < b->distance;
    return a->distance == 0 ? a->held < b->held : a->held > b->held;
}

static bool claim_free_unit(struct game *game, int task, int reach)
{
    struct claim *claims = claims_of(game, task);
    int best = -1;

    for (int z = 0; z < game->zone_count; z++)
        if (game->zones[z].free > 0 && claims[z].distance <= reach &&
            (best < 0 || is_better(&claims[z], &claims[best])))
            best = z;
    if (best < 0)
        return false;
    game->zones[best].free--;
    claims[best].held++;
    return true;
}

static bool claim_unit(struct game *game, int task, int reach)
{
    if (claim_free_unit(game, task, reach))
        return true;
    for (int z = 0; z < game->zone_count; z++) {
        if (game->zones[z].visited || claims_of(game, task)[z].distance > reach)
            continue;
        game->zones[z].visited = true;
        for (int other = 0; other < game->task_count; other++) {
            struct claim *theirs = &claims_of(game, other)[z];

            if (other != task && theirs->held > 0 && claim_unit(game, other, theirs->distance)) {
                theirs->held--;
                claims_of(game, task)[z].held++;
                return true;
            }
        }
    }
    return false;
}

static bool take_turn(struct game *game, int task, int reach)
{
    struct player *player = &game->players[task];

    for (int z = 0; z < game->zone_count; z++)
        game->zones[z].visited = false;
    player->stuck = player->stuck || !claim_unit(game, task, reach);
    player->total += !player->stuck;
    return !player->stuck;
}

static void play_at_distance(struct game *game, int reach)
{
    for (int t = 0; t < game->task_count; t++)
        game->players[t].stuck = false;
    for (bool moved = true; moved;) {
        moved = false;
        for (int t = 0; t < game->task_count; t++)
            if (game->players[t].total < game->players[t].quota)
                moved |= take_turn(game, t, reach);
    }
    for (int t = 0; t < game->task_count && game->spare > 0; t++)
        if (game->players[t].total == game->players[t].quota)
            game->spare -= take_turn(game, t, reach);
}

/* bind=strict can leave a task with nothing. It then shares a unit, the nearest there is. */
static void share_with_starved(struct game *game, int task)
{
    struct claim *claims = claims_of(game, task);
    int best = 0;

    for (int z = 1; z < game->zone_count; z++)
        if (claims[z].distance < claims[best].distance ||
            (claims[z].distance == claims[best].distance &&
             game->zones[z].free > game->zones[best].free))
            best = z;
    game->zones[best].free--;
    claims[best].held++;
}

static void play(struct game *game, const struct placement *tasks)
{
    int farthest = 0;

    for (int t = 0; t < game->task_count; t++) {
        for (int z = 0; z < game->zone_count; z++) {
            claims_of(game, t)[z].distance = placement_distance(&tasks[t], game->zones[z].sample);
            farthest = MAX(farthest, claims_of(game, t)[z].distance);
        }
    }
    if (game->request->options->bind == BIND_STRICT)
        farthest = 0;
    for (int reach = 0; reach <= farthest; reach++)
        play_at_distance(game, reach);
    for (int t = 0; t < game->task_count; t++)
        if (game->players[t].total == 0)
            share_with_starved(game, t);
}

static void deal_zone(const struct game *game, int z, struct placement *tasks)
{
    const struct cpu *cpus = game->request->machine->cpus;
    int u = -1;

    for (int t = 0; t < game->task_count; t++) {
        for (int left = claims_of(game, t)[z].held; left > 0; left--) {
            do
                u = u + 1 < game->unit_count ? u + 1 : 0;
            while (game->units[u].zone != z);
            for (int i = game->units[u].first; i < game->units[u].end; i++)
                if (idset_has(game->allowed, cpus[i].id))
                    idset_add(&tasks[t].cpus, cpus[i].id);
        }
    }
}

int assign_cpus(struct placement *tasks, const struct request *request, const struct idset *allowed)
{
    struct game game = {
        .request = request,
        .allowed = allowed,
        .task_count = request->task_count,
        .units = calloc(request->machine->cpu_count, sizeof *game.units),
        .zones = calloc(request->machine->cpu_count, sizeof *game.zones),
        .players = calloc(request->task_count, sizeof *game.players),
    };

    if (game.units && game.zones && game.players) {
        cut_units(&game, set_quotas(&game));
        game.claims =
            calloc((size_t)game.task_count * MAX(1, game.zone_count), sizeof *game.claims);
    }
    int rc = game.claims ? 0 : error_no_memory();
    if (rc == 0) {
        play(&game, tasks);
        for (int z = 0; z < game.zone_count; z++)
            deal_zone(&game, z, tasks);
    }
    free(game.claims);
    free(game.players);
    free(game.zones);
    free(game.units);
    return rc;
}
