/* What the ranks compare before calling NCCL, which would hang on some faults and blur others. */
#include "gpu/group.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

struct report {
    int32_t rank, version, paths, gpu_count;
    char node[64];
    char fault[200];
};

struct identity {
    char uuid[16];
    char host_id[44]; /* NCCL_HOSTID, under which NCCL takes one machine for several */
    int32_t task;     /* the scope's rank, or -1 for padding */
};

static void find_fault(struct report *report, const distspawn_nccl_t *group,
                       struct identity *identities)
{
    const char *host_id = getenv("NCCL_HOSTID");
    cudaError_t result = cudaGetDeviceCount(&(int){0});

    if (result != cudaSuccess)
        snprintf(report->fault, sizeof report->fault,
                 "cannot use CUDA: %s; is NVIDIA's driver loaded there?",
                 cudaGetErrorString(result));
    else if (group->count == 0)
        snprintf(report->fault, sizeof report->fault,
                 "has no GPU; ask for some with --gpus-per-node");
    for (int i = 0; result == cudaSuccess && i < group->count; i++) {
        struct cudaDeviceProp properties = {0};
        int device = group->members[i].device;

        /* Freeing nothing makes the context, which is where a busy or broken GPU fails. */
        if ((result = cudaSetDevice(device)) != cudaSuccess ||
            (result = cudaFree(NULL)) != cudaSuccess ||
            (result = cudaGetDeviceProperties(&properties, device)) != cudaSuccess)
            snprintf(report->fault, sizeof report->fault, "cannot use GPU %d: %s", device,
                     cudaGetErrorString(result));
        memcpy(identities[i].uuid, properties.uuid.bytes, sizeof identities[i].uuid);
        snprintf(identities[i].host_id, sizeof identities[i].host_id, "%s", host_id ? host_id : "");
    }
    if (result != cudaSuccess)
        cudaGetLastError();
}

static int compare_report(const struct report *report, const struct report *usual)
{
    if (report->paths != usual->paths)
        return distspawn_private_error(EPROTO, "rank %d asks for paths %d, but rank %d for %d",
                                       report->rank, report->paths, usual->rank, usual->paths);
    if (report->version != usual->version && (usual->paths & DISTSPAWN_VIA_NCCL))
        return distspawn_private_error(
            EPROTO,
            "rank %d on %s has NCCL %d.%d.%d, but rank %d on %s has %d.%d.%d; load the same on all",
            report->rank, report->node, report->version / 10000, report->version / 100 % 100,
            report->version % 100, usual->rank, usual->node, usual->version / 10000,
            usual->version / 100 % 100, usual->version % 100);
    return 0;
}

static int judge_reports(const struct report *reports, int tasks)
{
    const struct report *usual = reports;
    int rc = 0;

    /* Boyer and Moore's majority vote, so that the odd one out is named first. */
    for (int task = 0, lead = 0; task < tasks; task++) {
        if (*reports[task].fault)
            return distspawn_private_error(ENODEV, "rank %d on %s %s", reports[task].rank,
                                           reports[task].node, reports[task].fault);
        if (lead == 0)
            usual = &reports[task];
        lead += reports[task].version == usual->version ? 1 : -1;
    }
    for (int task = 0; rc == 0 && task < tasks; task++)
        rc = compare_report(&reports[task], usual);
    return rc;
}

static int compare_identities(const void *a, const void *b)
{
    int order = memcmp(a, b, offsetof(struct identity, task));

    return order ? order : ((const struct identity *)a)->task - ((const struct identity *)b)->task;
}

static int judge_identities(struct identity *all, size_t count, const struct report *reports)
{
    qsort(all, count, sizeof *all, compare_identities);
    for (size_t i = 1; i < count; i++) {
        if (all[i - 1].task >= 0 &&
            memcmp(&all[i - 1], &all[i], offsetof(struct identity, task)) == 0)
            return distspawn_private_error(EEXIST,
                                           "rank %d and rank %d on %s have the same GPU, which "
                                           "NCCL refuses; start one task for each GPU",
                                           reports[all[i - 1].task].rank, reports[all[i].task].rank,
                                           reports[all[i].task].node);
    }
    return 0;
}

static int find_shared_gpus(const distspawn_nccl_t *group, struct identity *own,
                            const struct report *reports, int tasks)
{
    int most = 1;

    for (int task = 0; task < tasks; task++)
        most = MAX(most, reports[task].gpu_count);
    for (int i = 0; i < most; i++)
        own[i].task = i < group->count ? distspawn_rank(group->ds, group->scope) : -1;

    struct identity *all = calloc((size_t)MAX(tasks, 1) * most, sizeof *all);
    if (!all)
        return fail_for_no_memory(group->ds);

    int rc = distspawn_allgather(group->ds, group->scope, own, all, most * sizeof *own);
    if (rc == 0)
        rc = judge_identities(all, (size_t)tasks * most, reports);
    free(all);
    return rc;
}

int census_take(distspawn_nccl_t *group)
{
    int tasks = distspawn_size(group->ds, group->scope);
    struct report own = {distspawn_rank(group->ds, DISTSPAWN_WORLD), .paths = group->paths,
                         group->count};
    struct report *reports = calloc(tasks, sizeof *reports);
    struct identity identities[GPUS_MAX] = {0};

    if (!reports)
        return fail_for_no_memory(group->ds);
    gethostname(own.node, sizeof own.node - 1);
    ncclGetVersion(&own.version);
    group->version = own.version;
    find_fault(&own, group, identities);

    int rc = distspawn_allgather(group->ds, group->scope, &own, reports, sizeof own);
    if (rc == 0)
        rc = judge_reports(reports, tasks);
    if (rc == 0 && (group->paths & DISTSPAWN_VIA_NCCL))
        rc = find_shared_gpus(group, identities, reports, tasks);
    for (int task = 0; task < tasks; task++) {
        if (task == distspawn_rank(group->ds, group->scope))
            group->first = group->size;
        group->size += reports[task].gpu_count;
    }
    free(reports);
    return rc;
}
