/*
 * For `distspawn check`: finds the nodes that are slow. Every rank runs the same schedule, and
 * learns every result.
 *
 * A link is as slow as its slower end. So each node meets a few partners, and is judged by its best
 * result: a slow node has none that is good, while its partners have others that are. Noise only
 * ever slows a result, so memory and GPUs are judged by their best too. A node that seems slow is
 * tried again beside nodes that are known to be good, and must stay behind those to be named.
 *
 * A round is run in waves, as nodes that are timed together may share switches, or CPUs.
 */
#include "check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/macros.h"
#include "base/text.h"

#define ROUNDS 3
#define RETRIES 3
#define WAVES_MAX 16
#define SLOW_RATIO 0.55
#define COPIES 3
/* No link to a GPU is this fast yet, so what is above it is only noise. */
#define GPU_SPEED_MAX 400e9

#define NOBODY (-1)

/* Each array has an element for each node. */
struct trial {
    struct check *check;
    enum speed speed;
    int nodes;
    int *partners;   /* in this round: NOBODY to sit out; or for memory and GPUs, the node itself */
    double *results; /* of this round */
    int *order;      /* the nodes from the fastest to the slowest */
    char transport[TRANSPORT_NAME_MAX];
};

static double *best_of(const struct trial *trial, int node)
{
    return &trial->check->report.node_results[node].speeds[trial->speed];
}

/* It stands still while another process has our core. */
static double cpu_seconds(void)
{
    struct timespec time;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double time_memory(struct check *check)
{
    double least = INFINITY;

    for (int i = 0; i < COPIES; i++) {
        double start = cpu_seconds();

        memcpy(check->buffers + PROBE_BYTES / sizeof(float), check->buffers, PROBE_BYTES);
        least = MIN(least, cpu_seconds() - start);
    }
    return PROBE_BYTES / least;
}

static double time_gpus(struct check *check)
{
    struct gpu_survey survey = {0};

    if (check->survey)
        check->survey(check->ds, check->buffers, &survey);
    return survey.bytes_per_second > 0 ? MIN(survey.bytes_per_second, GPU_SPEED_MAX) : INFINITY;
}

/* The ranks take turns, and the node has the speed of the slowest. */
static int time_node(struct trial *trial, double *result)
{
    distspawn_t *ds = trial->check->ds;
    int rc = 0;

    for (int turn = 0; rc == 0 && turn < distspawn_size(ds, DISTSPAWN_NODE); turn++) {
        if (turn == distspawn_rank(ds, DISTSPAWN_NODE))
            *result =
                trial->speed == SPEED_MEMORY ? time_memory(trial->check) : time_gpus(trial->check);
        rc = distspawn_barrier(ds, DISTSPAWN_NODE);
    }
    if (rc == 0)
        rc = distspawn_allreduce(ds, DISTSPAWN_NODE, result, result, 1, DISTSPAWN_F64,
                                 DISTSPAWN_MIN);
    if (isinf(*result))
        *result = 0;
    return rc;
}

static int time_link(struct trial *trial, int partner, double *result)
{
    struct link_sample sample;

    if (distspawn_rank(trial->check->ds, DISTSPAWN_NODE) != 0)
        return 0;

    int rc = distspawn_private_time_link(trial->check->ds, partner, &sample);
    if (rc < 0)
        return rc;
    *result = sample.bytes_per_second;
    if (!*trial->transport || strcmp(sample.transport, "tcp") != 0)
        text_copy(trial->transport, sizeof trial->transport, sample.transport);
    return 0;
}

static int run_round(struct trial *trial)
{
    distspawn_t *ds = trial->check->ds;
    int self = distspawn_node_rank(ds), partner = trial->partners[self];
    int count = 0, position = NOBODY, rc = 0;

    for (int node = 0; node < trial->nodes; node++) {
        if (node == MIN(self, partner))
            position = count;
        count += trial->partners[node] >= node;
        trial->results[node] = 0;
    }
    for (int wave = 0; rc == 0 && wave < MIN(count, WAVES_MAX); wave++) {
        rc = distspawn_barrier(ds, DISTSPAWN_WORLD);
        if (rc == 0 && position != NOBODY && position % WAVES_MAX == wave)
            rc = partner == self ? time_node(trial, &trial->results[self])
                                 : time_link(trial, partner, &trial->results[self]);
    }
    if (rc == 0)
        rc = distspawn_allreduce(ds, DISTSPAWN_WORLD, trial->results, trial->results, trial->nodes,
                                 DISTSPAWN_F64, DISTSPAWN_MAX);
    for (int node = 0; rc == 0 && node < trial->nodes; node++)
        *best_of(trial, node) = MAX(*best_of(trial, node), trial->results[node]);
    return rc;
}

/* A round-robin tournament by the circle method, where an odd count leaves one node out. */
static int partner_in_round(int node, int nodes, int round)
{
    int circle = nodes - 1 + nodes % 2, partner = (2 * round - node + 2 * circle) % circle;

    if (node == circle)
        return round;
    if (partner == node)
        return circle < nodes ? circle : NOBODY;
    return partner;
}

static int run_tournament(struct trial *trial)
{
    bool has_links = trial->speed == SPEED_NETWORK;
    int circle = trial->nodes - 1 + trial->nodes % 2, rounds = has_links ? MIN(ROUNDS, circle) : 1;
    int rc = 0;

    for (int i = 0; rc == 0 && i < rounds; i++) {
        if (has_links)
            check_show_progress(trial->check, "timing pairs of nodes, round %d of %d", i + 1,
                                rounds);
        /* Rounds from all around the circle give a node partners in other racks. */
        for (int node = 0; node < trial->nodes; node++)
            trial->partners[node] =
                has_links ? partner_in_round(node, trial->nodes, i * circle / rounds) : node;
        rc = run_round(trial);
    }
    return rc;
}

static int compare_nodes(const void *a, const void *b, void *trial)
{
    double left = *best_of(trial, *(const int *)a), right = *best_of(trial, *(const int *)b);

    return left != right ? (left < right) - (left > right) : *(const int *)a - *(const int *)b;
}

/* Sorts the nodes, and returns how many have a speed. The typical one is the upper median. */
static int rank_nodes(struct trial *trial)
{
    int timed = 0;

    for (int node = 0; node < trial->nodes; node++) {
        trial->order[node] = node;
        timed += *best_of(trial, node) > 0;
    }
    qsort_r(trial->order, trial->nodes, sizeof *trial->order, compare_nodes, trial);
    trial->check->report.typical[trial->speed] = *best_of(trial, trial->order[(timed - 1) / 2]);
    return timed;
}

/* Times each of these nodes again; or for links, with one of the fastest nodes each. */
static int retry(struct trial *trial, const int *nodes, int count)
{
    for (int node = 0; node < trial->nodes; node++)
        trial->partners[node] = NOBODY;
    for (int i = 0; i < count; i++) {
        int partner = trial->speed == SPEED_NETWORK ? trial->order[i] : nodes[i];

        trial->partners[nodes[i]] = partner;
        trial->partners[partner] = nodes[i];
    }
    return run_round(trial);
}

/* Moves those that are still slow to the front of the list, and returns how many they are. */
static int keep_slow(const struct trial *trial, int *suspects, int count, double reference)
{
    int kept = 0;

    for (int i = 0; i < count; i++)
        if (*best_of(trial, suspects[i]) < SLOW_RATIO * reference)
            suspects[kept++] = suspects[i];
    return kept;
}

static int find_slow_nodes(struct trial *trial)
{
    struct report *report = &trial->check->report;
    int rc = run_tournament(trial);

    if (rc < 0)
        return rc;

    /* Only the slower half can be suspects, which leaves the faster half to be their partners. */
    int timed = rank_nodes(trial), half = (timed + 1) / 2, *suspects = trial->order + half;
    int count = keep_slow(trial, suspects, timed - half, report->typical[trial->speed]);
    int control = trial->order[MAX(trial->speed == SPEED_NETWORK, (timed - 1) / 2) % trial->nodes];
    double reference = 0;

    for (int i = 0; rc == 0 && count > 0 && i < RETRIES; i++) {
        check_show_progress(trial->check, "trying %d slow node%s again", count,
                            count == 1 ? "" : "s");
        if ((rc = retry(trial, suspects, count)) == 0 && (rc = retry(trial, &control, 1)) == 0)
            reference = MAX(reference, trial->results[control]);
        count = keep_slow(trial, suspects, count, report->typical[trial->speed]);
    }
    /* If the good nodes have slowed as well, the cause is not in the suspects. */
    count = rc == 0 ? keep_slow(trial, suspects, count, reference) : 0;
    for (int i = 0; i < count; i++)
        report->node_results[suspects[i]].is_slow[trial->speed] = true;
    return rc;
}

static int gather_transports(struct trial *trial)
{
    distspawn_t *ds = trial->check->ds;
    int32_t(*names)[TRANSPORT_NAME_MAX / sizeof(int32_t)] = calloc(trial->nodes, sizeof *names);

    if (!names)
        return fail_for_no_memory(ds);
    /* Only its leader has a node's name, and so a sum gathers them. */
    memcpy(names[distspawn_node_rank(ds)], trial->transport, sizeof *names);

    int rc =
        distspawn_allreduce(ds, DISTSPAWN_WORLD, names, names,
                            (size_t)trial->nodes * LENGTH(*names), DISTSPAWN_I32, DISTSPAWN_SUM);
    for (int node = 0; rc == 0 && node < trial->nodes; node++)
        memcpy(trial->check->report.node_results[node].transport, names[node], sizeof *names);
    free(names);
    return rc;
}

int check_time_nodes(struct check *check)
{
    int nodes = check->report.nodes;
    struct trial trial = {check,
                          SPEED_NETWORK,
                          nodes,
                          .partners = calloc(nodes, sizeof(int)),
                          .results = calloc(nodes, sizeof(double)),
                          .order = calloc(nodes, sizeof(int))};
    bool has_memory = trial.partners && trial.results && trial.order, has_gpus = false;
    int rc = has_memory ? 0 : fail_for_no_memory(check->ds);

    for (int node = 0; node < nodes; node++)
        has_gpus |= *check->report.node_results[node].traits[TRAIT_NCCL];
    if (has_memory && nodes > 1 && (rc = find_slow_nodes(&trial)) == 0)
        rc = gather_transports(&trial);
    check_show_progress(check, "timing each node's memory%s", has_gpus ? " and GPUs" : "");
    for (trial.speed = SPEED_MEMORY;
         has_memory && rc == 0 && trial.speed <= (has_gpus ? SPEED_GPUS : SPEED_MEMORY);
         trial.speed++)
        rc = find_slow_nodes(&trial);
    free(trial.order);
    free(trial.results);
    free(trial.partners);
    return rc;
}
