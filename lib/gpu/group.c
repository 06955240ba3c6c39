/* The public functions: they check the arguments, choose a path, and clear up after a failure. */
#include "gpu/group.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>

#define ALL_PATHS (DISTSPAWN_VIA_NCCL | DISTSPAWN_VIA_HOST)

#define refuse(code, ...) (distspawn_private_error(code, __VA_ARGS__), -(code))

/* -1 where there is none to go back to, as without a driver. */
static int current_device(void)
{
    int device;

    if (cudaGetDevice(&device) == cudaSuccess)
        return device;
    cudaGetLastError();
    return -1;
}

/*
 * A thread that has never chosen is on device 0, and choosing it would make a context there, on
 * what is usually another rank's GPU. Such a thread is left on this task's first GPU.
 */
static void restore_device(const distspawn_nccl_t *group, int device)
{
    if (device < 0 || group->count == 0)
        return;
    if (device == 0)
        device = group->members[0].device;
    if (cudaSetDevice(device) != cudaSuccess)
        cudaGetLastError();
}

static int conclude(distspawn_nccl_t *group, int rc, int device)
{
    if (rc < 0) {
        /* The other ranks hear first, or NCCL would tell them something vaguer. */
        rc = distspawn_private_fail(group->ds, rc);
        comms_abort(group);
    }
    restore_device(group, device);
    return rc;
}

static int open_paths(distspawn_nccl_t *group)
{
    int rc = group->paths & DISTSPAWN_VIA_HOST ? staging_create(group) : 0;

    if (rc == 0 && (group->paths & DISTSPAWN_VIA_NCCL))
        rc = comms_create(group);
    /* So that set-up succeeds on all ranks or on none. */
    return rc < 0 ? rc : distspawn_barrier(group->ds, group->scope);
}

int distspawn_nccl_init(distspawn_nccl_t **out, distspawn_t *ds, enum distspawn_scope scope,
                        int paths)
{
    if (out)
        *out = NULL;
    if (!out || !ds || distspawn_size(ds, scope) < 0 || !paths || (paths & ~ALL_PATHS))
        return refuse(EINVAL, "distspawn_nccl_init takes a place for the handle, a job, a scope, "
                              "and DISTSPAWN_VIA_NCCL, DISTSPAWN_VIA_HOST or both");

    distspawn_nccl_t *group = malloc(sizeof *group);
    if (!group)
        return fail_for_no_memory(ds);
    *group = (distspawn_nccl_t){ds, scope, paths, .count = distspawn_gpu_count(ds)};
    for (int i = 0; i < group->count; i++)
        group->members[i].device = distspawn_gpu(ds, i);

    int device = current_device(), rc = census_take(group);
    if (rc < 0)
        restore_device(group, device);
    else
        rc = conclude(group, open_paths(group), device);
    if (rc < 0)
        distspawn_nccl_finalize(group);
    else
        *out = group;
    return rc;
}

void distspawn_nccl_finalize(distspawn_nccl_t *gpus)
{
    if (!gpus)
        return;

    int device = current_device();
    comms_destroy(gpus);
    staging_destroy(gpus);
    restore_device(gpus, device);
    free(gpus);
}

ncclComm_t distspawn_nccl_comm(const distspawn_nccl_t *gpus, int index)
{
    return gpus && index >= 0 && index < gpus->count ? gpus->members[index].comm : NULL;
}

static int check_call(distspawn_nccl_t *group, bool has_arrays, int path)
{
    if (!group || !has_arrays)
        return refuse(EINVAL, "the handle, or an array of buffers or streams, is NULL");
    if (path == ALL_PATHS || (path & ~group->paths) || !path)
        return refuse(EINVAL, "path %d is not one of those given to distspawn_nccl_init", path);

    int rc = distspawn_private_check(group->ds);
    return rc < 0 ? conclude(group, rc, -1) : 0;
}

static int allreduce_by_nccl(distspawn_nccl_t *group, const struct device_reduction *reduction)
{
    enum { BFLOAT16 = 9 }; /* older headers declare it only for C++ */
    static const ncclDataType_t types[] = {
        ncclFloat32, ncclFloat64, ncclFloat16, (ncclDataType_t)BFLOAT16, ncclInt32, ncclInt64};
    /* One communicator spans every replica, so its average is right on uneven nodes. */
    static const ncclRedOp_t ops[] = {ncclSum, ncclAvg, ncclMin, ncclMax};
    int rc = 0;

    ncclGroupStart();
    for (int i = 0; rc == 0 && i < group->count; i++) {
        const struct member *member = &group->members[i];
        void *buffer = reduction->buffers[i];

        if ((rc = member_select(group, member)) == 0)
            rc =
                member_nccl(group, member, "all-reduce",
                            ncclAllReduce(buffer, buffer, reduction->count, types[reduction->type],
                                          ops[reduction->op], member->comm, reduction->streams[i]));
    }
    return comms_end_group(group, rc, "queueing an all-reduce");
}

int distspawn_nccl_allreduce(distspawn_nccl_t *gpus, void *const buffers[], size_t count,
                             enum distspawn_type type, enum distspawn_op op,
                             const cudaStream_t streams[], enum distspawn_path path)
{
    struct device_reduction reduction = {buffers, count, type, op, streams};
    int rc = check_call(gpus, buffers && streams, path);

    for (int i = 0; rc == 0 && i < gpus->count; i++)
        rc = distspawn_private_check_reduction(gpus->ds, buffers[i], count, type, op);
    if (rc < 0)
        return rc;

    int device = current_device();
    rc = path == DISTSPAWN_VIA_HOST ? staging_allreduce(gpus, &reduction)
                                    : allreduce_by_nccl(gpus, &reduction);
    return conclude(gpus, rc, device);
}

int distspawn_nccl_allgather(distspawn_nccl_t *gpus, const void *const mine[], void *const all[],
                             size_t bytes, const cudaStream_t streams[])
{
    int rc = check_call(gpus, mine && all && streams, DISTSPAWN_VIA_NCCL);

    if (rc < 0)
        return rc;
    if (bytes > PTRDIFF_MAX / (size_t)gpus->size)
        return refuse(EOVERFLOW, "%zu bytes from each of %d GPUs overflow", bytes, gpus->size);
    for (int i = 0; i < gpus->count; i++)
        if (bytes > 0 && (!mine[i] || !all[i]))
            return refuse(EINVAL, "a buffer of %zu bytes is NULL", bytes);

    int device = current_device();
    ncclGroupStart();
    for (int i = 0; rc == 0 && i < gpus->count; i++) {
        const struct member *member = &gpus->members[i];

        if ((rc = member_select(gpus, member)) == 0)
            rc = member_nccl(
                gpus, member, "all-gather",
                ncclAllGather(mine[i], all[i], bytes, ncclUint8, member->comm, streams[i]));
    }
    return conclude(gpus, comms_end_group(gpus, rc, "queueing an all-gather"), device);
}

static int is_working(const distspawn_nccl_t *group, int index, const void *streams)
{
    const struct member *member = &group->members[index];
    int rc = comms_is_busy(group, index, NULL);

    if (rc != 0 || !streams || (rc = member_select(group, member)) < 0)
        return rc;

    cudaError_t result = cudaStreamQuery(((const cudaStream_t *)streams)[index]);
    return result == cudaErrorNotReady ? 1 : member_cuda(group, member, "finish its work", result);
}

int distspawn_nccl_wait(distspawn_nccl_t *gpus, const cudaStream_t streams[])
{
    if (!gpus)
        return refuse(EINVAL, "the handle is NULL; call distspawn_nccl_init first");

    int device = current_device(), rc = distspawn_private_check(gpus->ds);
    if (rc == 0)
        rc = group_await(gpus, is_working, streams, "the GPUs' work");
    return conclude(gpus, rc, device);
}
