#include "gpu/probe.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "gpu/handle.h"

_Static_assert((int)PROBE_NCCL == DISTSPAWN_VIA_NCCL && (int)PROBE_STAGED == DISTSPAWN_VIA_HOST,
               "alike");

struct probe {
    distspawn_nccl_t *group;
    float *host;
    void *buffers[GPUS_MAX];
    cudaStream_t streams[GPUS_MAX];
};

static int upload(struct probe *probe, int index)
{
    const struct member *member = &probe->group->members[index];
    cudaError_t result;

    probe_fill(probe->host, probe->group->first + index);
    if (!(result = cudaSetDevice(member->device)) &&
        !(result = cudaStreamCreateWithFlags(&probe->streams[index], cudaStreamNonBlocking)) &&
        !(result = cudaMalloc(&probe->buffers[index], PROBE_BYTES)) &&
        !(result = cudaMemcpyAsync(probe->buffers[index], probe->host, PROBE_BYTES,
                                   cudaMemcpyHostToDevice, probe->streams[index])))
        result = cudaStreamSynchronize(probe->streams[index]);
    return member_cuda(probe->group, member, "fill a buffer", result);
}

static int verify(const struct probe *probe, int index)
{
    const struct member *member = &probe->group->members[index];
    int rc = member_select(probe->group, member);

    if (rc == 0)
        rc = member_cuda(
            probe->group, member, "read a buffer",
            cudaMemcpy(probe->host, probe->buffers[index], PROBE_BYTES, cudaMemcpyDeviceToHost));

    long wrong = rc < 0 ? -1 : probe_find_wrong(probe->host, probe->group->size);
    if (wrong >= 0)
        return distspawn_private_error(EDOM, "rank %d has a wrong sum at element %ld on GPU %d",
                                       distspawn_private_job_rank(probe->group->ds), wrong,
                                       member->device);
    return rc;
}

static int reduce(const struct probe *probe, int rounds)
{
    int rc = 0;

    for (int round = 0; rc == 0 && round < rounds; round++)
        rc = distspawn_nccl_allreduce(probe->group, probe->buffers, PROBE_BYTES / sizeof(float),
                                      DISTSPAWN_F32, DISTSPAWN_SUM, probe->streams,
                                      probe->group->paths);
    return rc < 0 ? rc : distspawn_nccl_wait(probe->group, probe->streams);
}

static int run(struct probe *probe, double *seconds)
{
    distspawn_nccl_t *group = probe->group;
    int rc = 0, verdict = 0;

    if (!probe->host)
        return fail_for_no_memory(group->ds);
    for (int i = 0; rc == 0 && i < group->count; i++)
        rc = upload(probe, i);
    if (rc < 0 || (rc = reduce(probe, 1)) < 0)
        return distspawn_private_fail(group->ds, rc);
    /* A rank with a wrong sum still takes part, so that it can be reported with the rest. */
    for (int i = 0; verdict == 0 && i < group->count; i++)
        verdict = verify(probe, i);
    if ((rc = distspawn_barrier(group->ds, DISTSPAWN_WORLD)) < 0)
        return rc;

    double start = clock_now();
    rc = reduce(probe, PROBE_ROUNDS);
    *seconds = (clock_now() - start) / PROBE_ROUNDS;
    return rc < 0 ? rc : verdict;
}

int distspawn_private_probe_gpus(distspawn_t *ds, enum probe_path path, double *seconds)
{
    struct probe probe = {0};
    int rc = distspawn_nccl_init(&probe.group, ds, DISTSPAWN_WORLD, path);

    if (rc < 0)
        return rc;
    probe.host = malloc(PROBE_BYTES);
    rc = run(&probe, seconds);
    distspawn_nccl_finalize(probe.group);
    /* After a failure the GPU may be stuck, and freeing would wait for it. */
    for (int i = 0; rc == 0 && i < distspawn_gpu_count(ds); i++) {
        cudaFree(probe.buffers[i]);
        cudaStreamDestroy(probe.streams[i]);
    }
    free(probe.host);
    return rc;
}
