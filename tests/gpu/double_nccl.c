/* An id names a file in the working directory, which the ranks map and pass their data through. */
#include "double.h"

#include <fcntl.h>
#include <nccl.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "../programs/reference.h"

enum { RANKS_MAX = 256, SLOT_BYTES = 1 << 20, GATHER = -1 };

struct wire {
    atomic_int joined;
    atomic_long arrivals;
    atomic_bool taken[RANKS_MAX];
    cudaUUID_t gpus[RANKS_MAX];
    char slots[RANKS_MAX][SLOT_BYTES];
};

struct call {
    ncclComm_t comm;
    const char *in;
    char *out;
    size_t bytes;
    enum distspawn_type type;
    int op; /* or GATHER */
    cudaStream_t stream;
};

struct ncclComm {
    struct wire *wire;
    ncclUniqueId id;
    int rank, size, device;
    bool is_ready, is_finalized;
    int polls;             /* that it will yet answer with ncclInProgress */
    struct call *deferred; /* which is queued only then */
    long meetings;
    atomic_int running;
    atomic_bool is_aborted;
    ncclComm_t next;
};

static ncclComm_t comms;
static _Thread_local int group_depth;
static _Thread_local bool group_has_work;

ncclResult_t ncclGetVersion(int *version)
{
    const char *chosen = double_word("version=");

    *version = chosen ? (int)strtol(chosen, NULL, 10) : NCCL_VERSION_CODE;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    *uniqueId = (ncclUniqueId){"nccl-id-XXXXXX"};

    int fd = mkstemp(uniqueId->internal);
    RULE(fd >= 0 && ftruncate(fd, sizeof(struct wire)) == 0, "cannot make an id's file");
    close(fd);
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void)
{
    group_has_work &= group_depth++ > 0;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    RULE(group_depth-- > 0, "ncclGroupEnd without ncclGroupStart");
    return group_depth == 0 && group_has_work ? ncclInProgress : ncclSuccess;
}

static ncclResult_t begin(ncclComm_t comm)
{
    RULE(comm->polls == 0, "a communicator was used while ncclInProgress");
    RULE(!comm->is_finalized && !comm->is_aborted, "a communicator was used after its end");
    for (ncclComm_t other = comms; other && group_depth == 0; other = other->next)
        RULE(other == comm || strcmp(other->id.internal, comm->id.internal) != 0,
             "one thread's calls for several GPUs were not grouped");
    comm->polls = 2;
    group_has_work = true;
    return group_depth > 0 ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    struct ncclComm own = {.id = commId, .rank = rank, .size = nranks, .next = comms};
    struct cudaDeviceProp properties;
    int fd = open(commId.internal, O_RDWR);

    RULE(config->blocking == 0, "only non-blocking communicators are imitated");
    RULE(rank >= 0 && rank < nranks && nranks <= RANKS_MAX, "a rank is out of range");
    own.wire = mmap(NULL, sizeof *own.wire, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    RULE(own.wire != MAP_FAILED, "an id is not one that ncclGetUniqueId made");
    close(fd);
    RULE(!atomic_exchange(&own.wire->taken[rank], true), "an id, or a rank, was used twice");
    RULE(!cudaGetDevice(&own.device) && !cudaGetDeviceProperties(&properties, own.device),
         "no GPU");
    own.wire->gpus[rank] = properties.uuid;
    if (getenv("NCCL_HOSTID"))
        snprintf(own.wire->gpus[rank].bytes, 8, "%s", getenv("NCCL_HOSTID"));
    own.wire->joined += !double_word("stall");
    *comm = comms = double_copy(&own, sizeof own);
    return begin(*comm);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t *newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId *commIds, ncclConfig_t *config)
{
    int version;

    ncclGetVersion(&version);
    RULE(version >= 22300, "ncclCommInitRankScalable is newer than this NCCL");
    for (int i = 0; i < nId; i++)
        RULE(access(commIds[i].internal, F_OK) == 0, "an id is not one that ncclGetUniqueId made");
    return ncclCommInitRankConfig(newcomm, nranks, *commIds, myrank, config);
}

static bool meet(ncclComm_t comm)
{
    comm->wire->arrivals++;
    comm->meetings++;
    while (comm->wire->arrivals < comm->meetings * comm->size && !comm->is_aborted)
        usleep(5 * comm->size * comm->size / 4 + 50);
    return !comm->is_aborted;
}

static void reduce_slots(const struct call *call, char *out, size_t bytes)
{
    const struct ncclComm *comm = call->comm;
    double error = double_word("corrupt") ? 1 : 0;

    for (size_t i = 0; i < bytes / size_of(call->type); i++) {
        double value = read_element(comm->wire->slots[0], i, call->type) + error;

        for (int rank = 1; rank < comm->size; rank++)
            value = combine(value, read_element(comm->wire->slots[rank], i, call->type), call->op);
        write_element(out, i, call->type, call->op == DISTSPAWN_MEAN ? value / comm->size : value);
    }
}

static void run_kernel(void *argument)
{
    struct call *call = argument;
    ncclComm_t comm = call->comm;

    for (size_t done = 0; done < call->bytes; done += SLOT_BYTES) {
        size_t bytes = call->bytes - done < SLOT_BYTES ? call->bytes - done : SLOT_BYTES;

        memcpy(comm->wire->slots[comm->rank], call->in + done, bytes);
        if (!meet(comm))
            break;
        if (call->op != GATHER)
            reduce_slots(call, call->out + done, bytes);
        for (int rank = 0; call->op == GATHER && rank < comm->size; rank++)
            memcpy(call->out + rank * call->bytes + done, comm->wire->slots[rank], bytes);
        if (!meet(comm))
            break;
    }
    free(call);
    comm->running--;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    *asyncError = ncclInProgress;
    RULE(group_depth == 0, "a communicator was awaited inside a group");
    if (comm->wire->joined < comm->size || (comm->polls > 0 && --comm->polls > 0))
        return ncclSuccess;
    for (int rank = 0; !comm->is_ready && rank < comm->rank; rank++)
        RULE(memcmp(&comm->wire->gpus[rank], &comm->wire->gpus[comm->rank], sizeof(cudaUUID_t)) !=
                 0,
             "two ranks have one GPU");
    comm->is_ready = true;
    if (comm->deferred) {
        comm->running++;
        double_queue(comm->deferred->stream, comm->device, run_kernel, comm->deferred);
        comm->deferred = NULL;
    }
    *asyncError = ncclSuccess;
    return ncclSuccess;
}

static ncclResult_t defer(struct call call, size_t out_bytes)
{
    ncclResult_t result = begin(call.comm);

    if (call.bytes > 0) {
        call.in = double_reach(call.in, call.bytes, call.comm->device);
        call.out = double_reach(call.out, out_bytes, call.comm->device);
        call.comm->deferred = double_copy(&call, sizeof call);
    }
    return result;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    static const enum distspawn_type types[] = {
        [ncclInt32] = DISTSPAWN_I32,   [ncclInt64] = DISTSPAWN_I64,
        [ncclFloat16] = DISTSPAWN_F16, [ncclFloat32] = DISTSPAWN_F32,
        [ncclFloat64] = DISTSPAWN_F64, [ncclFloat64 + 1] = DISTSPAWN_BF16};
    static const int ops[] = {[ncclSum] = DISTSPAWN_SUM,
                              [ncclMax] = DISTSPAWN_MAX,
                              [ncclMin] = DISTSPAWN_MIN,
                              [ncclAvg] = DISTSPAWN_MEAN};
    size_t bytes = count * size_of(types[datatype]);

    return defer((struct call){comm, sendbuff, recvbuff, bytes, types[datatype], ops[op], stream},
                 bytes);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    RULE(datatype == ncclUint8, "only bytes are gathered");
    return defer((struct call){comm, sendbuff, recvbuff, sendcount, .op = GATHER, stream},
                 sendcount * comm->size);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    ncclResult_t result = begin(comm);

    comm->is_finalized = true;
    return result;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    RULE(!atomic_exchange(&comm->is_aborted, true), "a communicator was ended twice");
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    RULE(comm->is_finalized && comm->polls == 0, "a non-blocking communicator was not finalized");
    while (comm->running > 0)
        usleep(100);
    return ncclCommAbort(comm);
}
