/* The collectives on GPU memory: they check the arguments, and queue the work on a path. */
#include "gpu/handle.h"

#include <errno.h>
#include <stdint.h>

/* One collective, as NCCL is to be given it for each GPU. */
struct nccl_call {
    const char *name;
    const void *const *in;
    void *const *out;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    bool is_gather;
    const cudaStream_t *streams;
};

static int check_call(distspawn_nccl_t *group, bool has_arrays, int path)
{
    if (!group || !has_arrays)
        return refuse(EINVAL, "the handle, or an array of buffers or streams, is NULL");
    if ((path != DISTSPAWN_VIA_NCCL && path != DISTSPAWN_VIA_HOST) || !(path & group->paths))
        return refuse(EINVAL, "path %d is not one of those given to distspawn_nccl_init", path);
    return group_conclude(group, distspawn_private_check(group->ds));
}

/* NCCL selects the device by itself, but a default stream means that of the current device. */
static inline bool is_default_stream(cudaStream_t stream)
{
    return (uintptr_t)stream <= (uintptr_t)cudaStreamPerThread;
}

static inline ncclResult_t call_nccl(const distspawn_nccl_t *group, const struct nccl_call *call,
                                     int i)
{
    ncclComm_t comm = group->members[i].comm;

    if (call->is_gather)
        return ncclAllGather(call->in[i], call->out[i], call->count, call->type, comm,
                             call->streams[i]);
    return ncclAllReduce(call->in[i], call->out[i], call->count, call->type, call->op, comm,
                         call->streams[i]);
}

static int call_on_each(const distspawn_nccl_t *group, const struct nccl_call *call,
                        ncclResult_t *result)
{
    int rc = 0;

    ncclGroupStart();
    for (int i = 0; rc == 0 && i < group->count; i++)
        if ((rc = member_select(group, &group->members[i])) == 0)
            rc = member_nccl(group, &group->members[i], call->name, call_nccl(group, call, i));
    *result = ncclGroupEnd();
    return rc;
}

/* A task with one GPU is the usual case, and pays for neither a group nor a change of device. */
static inline int queue_on_nccl(distspawn_nccl_t *group, const struct nccl_call *call)
{
    int device = group_enter(group), rc = 0;
    bool is_direct = group->count == 1 &&
                     (device == group->members[0].device || !is_default_stream(call->streams[0]));
    ncclResult_t result;

    watchdog_mark_call(&group->watchdog);
    if (is_direct)
        result = call_nccl(group, call, 0);
    else
        rc = call_on_each(group, call, &result);
    watchdog_mark_call(&group->watchdog);
    if (rc == 0 && result == ncclInProgress)
        rc = group_await(group, comms_is_busy, NULL, "queueing a collective");
    else if (rc == 0 && result != ncclSuccess)
        rc = member_nccl(group, group->members, call->name, result);
    rc = group_conclude(group, rc);
    if (!is_direct)
        group_leave(device);
    return rc;
}

static int queue_on_host(distspawn_nccl_t *group, const struct device_reduction *reduction)
{
    int device = group_enter(group);
    int rc = group_conclude(group, staging_allreduce(group, reduction));

    group_leave(device);
    return rc;
}

int distspawn_nccl_allreduce(distspawn_nccl_t *gpus, void *const buffers[], size_t count,
                             enum distspawn_type type, enum distspawn_op op,
                             const cudaStream_t streams[], enum distspawn_path path)
{
    enum { BFLOAT16 = 9 }; /* older headers declare it only for C++ */
    static const ncclDataType_t types[] = {
        ncclFloat32, ncclFloat64, ncclFloat16, (ncclDataType_t)BFLOAT16,
        ncclInt32,   ncclInt64,   ncclInt8,    ncclUint8};
    /* One communicator spans every replica, so its average is right on uneven nodes. */
    static const ncclRedOp_t ops[] = {ncclSum, ncclAvg, ncclMin, ncclMax, ncclProd};
    int rc = check_call(gpus, buffers && streams, path);

    for (int i = 0; rc == 0 && i < gpus->count; i++)
        rc = distspawn_private_check_reduction(gpus->ds, buffers[i], count, type, op);
    if (rc < 0)
        return rc;
    if (path == DISTSPAWN_VIA_HOST)
        return queue_on_host(gpus, &(struct device_reduction){buffers, count, type, op, streams});
    if (op > DISTSPAWN_PRODUCT)
        return refuse(EINVAL, "NCCL has no bitwise operations; use DISTSPAWN_VIA_HOST");
    return queue_on_nccl(gpus,
                         &(struct nccl_call){"all-reduce", (const void *const *)buffers, buffers,
                                             count, types[type], ops[op], .streams = streams});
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
    return queue_on_nccl(gpus, &(struct nccl_call){"all-gather", mine, all, bytes, ncclUint8,
                                                   .is_gather = true, streams});
}
