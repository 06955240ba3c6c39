/*
 * Before NCCL is set up, the ranks compare their GPUs, paths and NCCL versions. NCCL itself would
 * hang on some of these faults, and report others without naming the rank.
 */
#include "gpu/handle.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

#define BY_UUID_VERSION 23000 /* before it, NCCL tells GPUs apart by their PCI address */

struct report {
    int32_t rank, version, paths, gpu_count;
    int32_t may_share;
    char node[64];
    char host[104]; /* what NCCL takes for the machine */
    char fault[200];
};

struct identity {
    char key[16]; /* what NCCL compares: the PCI address, or the UUID again */
    char uuid[16];
    int32_t task; /* the scope's rank, or -1 for padding */
};

static void describe_host(struct report *report)
{
    const char *host_id = getenv("NCCL_HOSTID"), *sharing = getenv("NCCL_MULTI_RANK_GPU_ENABLE");
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    char boot_id[40] = "";

    if (file && !fgets(boot_id, sizeof boot_id, file))
        boot_id[0] = '\0';
    if (file)
        fclose(file);
    gethostname(report->node, sizeof report->node - 1);
    snprintf(report->host, sizeof report->host, "%s%s", host_id ? host_id : report->node,
             host_id ? "" : boot_id);
    report->may_share = report->version >= BY_UUID_VERSION && sharing && strtol(sharing, NULL, 0);
}

static cudaError_t identify(struct identity *identity, int device, int version)
{
    struct cudaDeviceProp properties;
    cudaError_t result;

    /* Freeing nothing makes the context, which is where a busy or broken GPU fails. */
    if ((result = cudaSetDevice(device)) || (result = cudaFree(NULL)) ||
        (result = cudaGetDeviceProperties(&properties, device)))
        return result;
    memcpy(identity->uuid, properties.uuid.bytes, sizeof identity->uuid);
    if (version < BY_UUID_VERSION)
        return cudaDeviceGetPCIBusId(identity->key, sizeof identity->key, device);
    memcpy(identity->key, identity->uuid, sizeof identity->key);
    return cudaSuccess;
}

static void find_fault(struct report *report, const distspawn_nccl_t *group,
                       struct identity *identities)
{
    cudaError_t result = cudaGetDeviceCount(&(int){0});

    if (result != cudaSuccess)
        snprintf(report->fault, sizeof report->fault,
                 "cannot use CUDA: %s; is NVIDIA's driver loaded there?",
                 cudaGetErrorString(result));
    else if (group->count == 0)
        snprintf(report->fault, sizeof report->fault,
                 "has no GPU; ask for some with --gpus-per-node");
    for (int i = 0; result == cudaSuccess && i < group->count; i++) {
        int device = group->members[i].device;

        if ((result = identify(&identities[i], device, group->version)) != cudaSuccess)
            snprintf(report->fault, sizeof report->fault, "cannot use GPU %d: %s", device,
                     cudaGetErrorString(result));
    }
    if (result != cudaSuccess)
        cudaGetLastError();
}

static int compare_report(const struct report *report, const struct report *majority)
{
    if (report->paths != majority->paths)
        return distspawn_private_error(EPROTO, "rank %d asks for paths %d, but rank %d for %d",
                                       report->rank, report->paths, majority->rank,
                                       majority->paths);
    if (report->version != majority->version && (majority->paths & DISTSPAWN_VIA_NCCL))
        return distspawn_private_error(
            EPROTO,
            "rank %d on %s has NCCL %d.%d.%d, but rank %d on %s has %d.%d.%d; load the same on all",
            report->rank, report->node, report->version / 10000, report->version / 100 % 100,
            report->version % 100, majority->rank, majority->node, majority->version / 10000,
            majority->version / 100 % 100, majority->version % 100);
    return 0;
}

static int check_reports(const struct report *reports, int tasks)
{
    const struct report *majority = reports;
    int rc = 0;

    /* Boyer and Moore's majority vote, so that the odd one out is named first. */
    for (int task = 0, lead = 0; task < tasks; task++) {
        if (*reports[task].fault)
            return distspawn_private_error(ENODEV, "rank %d on %s %s", reports[task].rank,
                                           reports[task].node, reports[task].fault);
        if (lead == 0)
            majority = &reports[task];
        lead += reports[task].version == majority->version ? 1 : -1;
    }
    for (int task = 0; rc == 0 && task < tasks; task++)
        rc = compare_report(&reports[task], majority);
    return rc;
}

static int compare_gpus(const struct identity *a, const struct identity *b,
                        const struct report *reports)
{
    int order = strcmp(reports[a->task].host, reports[b->task].host);

    return order ? order : memcmp(a->key, b->key, sizeof a->key);
}

static int compare_identities(const void *a, const void *b, void *reports)
{
    int order = compare_gpus(a, b, reports);

    return order ? order : ((const struct identity *)a)->task - ((const struct identity *)b)->task;
}

static int refuse_pair(const struct identity *a, const struct identity *b,
                       const struct report *reports)
{
    const struct report *one = &reports[a->task], *other = &reports[b->task];

    if (memcmp(a->uuid, b->uuid, sizeof a->uuid) == 0)
        return refuse(EEXIST,
                      "rank %d and rank %d on %s have the same GPU, which NCCL refuses; start one "
                      "task for each GPU",
                      one->rank, other->rank, other->node);
    return refuse(EEXIST,
                  "rank %d and rank %d on %s have MIG slices of one GPU (%s), which NCCL before "
                  "2.30 refuses; ask for whole GPUs, or use DISTSPAWN_VIA_HOST",
                  one->rank, other->rank, other->node, a->key);
}

static int check_duplicates(struct identity *all, size_t padded, const struct report *reports)
{
    size_t count = 0;

    for (size_t i = 0; i < padded; i++)
        if (all[i].task >= 0)
            all[count++] = all[i];
    qsort_r(all, count, sizeof *all, compare_identities, (void *)reports);
    for (size_t i = 1; i < count; i++)
        if (compare_gpus(&all[i - 1], &all[i], reports) == 0 &&
            !(reports[all[i - 1].task].may_share && reports[all[i].task].may_share))
            return refuse_pair(&all[i - 1], &all[i], reports);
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
        rc = check_duplicates(all, (size_t)tasks * most, reports);
    free(all);
    return rc;
}

int check_gpus(distspawn_nccl_t *group)
{
    int tasks = distspawn_size(group->ds, group->scope);
    struct report own = {distspawn_private_job_rank(group->ds), .paths = group->paths,
                         group->count};
    struct report *reports = calloc(tasks, sizeof *reports);
    struct identity identities[GPUS_MAX] = {0};

    if (!reports)
        return fail_for_no_memory(group->ds);
    ncclGetVersion(&own.version);
    group->version = own.version;
    describe_host(&own);
    find_fault(&own, group, identities);

    int rc = distspawn_allgather(group->ds, group->scope, &own, reports, sizeof own);
    if (rc == 0)
        rc = check_reports(reports, tasks);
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
