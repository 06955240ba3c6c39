/*
 * An id names a file in the working directory, which the ranks map and pass their data through.
 * As in the real NCCL, a child from ncclCommSplit shares the abort flag and the work of its parent.
 */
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
    char slots[RANKS_MAX][SLOT_BYTES];
};

/* What a parent shares with its child. It is never freed, as a kernel may outlive both. */
struct resources {
    struct wire *wire;
    long meetings;
    atomic_int running;
    atomic_bool is_aborted;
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
    struct resources *shared;
    int rank, size, device;
    bool is_blocking, may_share, is_finalized, is_ended;
};

static _Thread_local int group_depth;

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
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    RULE(group_depth-- > 0, "ncclGroupEnd without ncclGroupStart");
    return ncclSuccess;
}

static void check_usable(ncclComm_t comm)
{
    const char *gpus = getenv("DISTSPAWN_GPUS");

    RULE(!comm->is_finalized && !comm->is_ended, "a communicator was used after its end");
    RULE(group_depth > 0 || !gpus || !strchr(gpus, ','),
         "one thread's calls for several GPUs were not grouped");
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    int fd = open(commId.internal, O_RDWR);
    struct wire *wire = mmap(NULL, sizeof *wire, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    struct ncclComm own = {double_copy(&(struct resources){.wire = wire}, sizeof *own.shared), rank,
                           nranks, .is_blocking = config->blocking != 0, config->splitShare == 1};

    RULE(rank >= 0 && rank < nranks && nranks <= RANKS_MAX, "a rank is out of range");
    RULE(wire != MAP_FAILED, "an id is not one that ncclGetUniqueId made");
    close(fd);
    RULE(!atomic_exchange(&wire->taken[rank], true), "an id, or a rank, was used twice");
    RULE(cudaGetDevice(&own.device) == cudaSuccess, "no GPU");
    wire->joined++;
    *comm = double_copy(&own, sizeof own);
    check_usable(*comm);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    return ncclCommInitRankConfig(comm, nranks, commId, rank,
                                  &(ncclConfig_t)NCCL_CONFIG_INITIALIZER);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config)
{
    check_usable(comm);
    RULE(comm->may_share && color == 0 && key == comm->rank, "only a shared copy is imitated");
    RULE(comm->shared->wire->joined == comm->size, "a communicator was used while ncclInProgress");
    *newcomm = double_copy(comm, sizeof *comm);
    (*newcomm)->is_blocking = config->blocking != 0;
    return ncclSuccess;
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
    struct resources *shared = comm->shared;

    shared->wire->arrivals++;
    shared->meetings++;
    while (shared->wire->arrivals < shared->meetings * comm->size && !shared->is_aborted)
        usleep(5 * comm->size * comm->size / 4 + 50);
    return !shared->is_aborted;
}

static double round_to(enum distspawn_type type, double value)
{
    double element;

    write_element(&element, 0, type, value);
    return read_element(&element, 0, type);
}

/* Like NCCL, it multiplies the inputs of an average by 1/n, and rounds after every step. */
static void reduce_slots(const struct call *call, char *out, size_t bytes)
{
    const struct wire *wire = call->comm->shared->wire;
    enum distspawn_type type = call->type;
    int size = call->comm->size;
    double factor = call->op == DISTSPAWN_MEAN ? round_to(type, 1.0 / size) : 1;
    double error = double_word("corrupt") ? 1 : 0;

    for (size_t i = 0; i < bytes / size_of(type); i++) {
        double value = 0;

        for (int rank = 0; rank < size; rank++) {
            double input = round_to(type, read_element(wire->slots[rank], i, type) * factor);

            value = rank == 0 ? input : round_to(type, combine(value, input, call->op));
        }
        write_element(out, i, type, value + error);
    }
}

static void run_kernel(void *argument)
{
    struct call *call = argument;
    ncclComm_t comm = call->comm;
    struct wire *wire = comm->shared->wire;

    for (size_t done = 0; done < call->bytes; done += SLOT_BYTES) {
        size_t bytes = call->bytes - done < SLOT_BYTES ? call->bytes - done : SLOT_BYTES;

        memcpy(wire->slots[comm->rank], call->in + done, bytes);
        if (!meet(comm))
            break;
        if (call->op != GATHER)
            reduce_slots(call, call->out + done, bytes);
        for (int rank = 0; call->op == GATHER && rank < comm->size; rank++)
            memcpy(call->out + rank * call->bytes + done, wire->slots[rank], bytes);
        if (!meet(comm))
            break;
    }
    free(call);
    comm->shared->running--;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    const struct resources *shared = comm->shared;
    bool is_busy = shared->wire->joined < comm->size || (comm->is_finalized && shared->running > 0);

    RULE(group_depth == 0, "a communicator was awaited inside a group");
    RULE(!comm->is_ended, "a communicator was used after its end");
    *asyncError = is_busy && !comm->is_blocking ? ncclInProgress : ncclSuccess;
    return ncclSuccess;
}

static ncclResult_t launch(struct call call, size_t out_bytes)
{
    check_usable(call.comm);
    RULE(call.comm->is_blocking, "only a blocking communicator's collectives are imitated");
    if (call.bytes > 0) {
        call.in = double_reach(call.in, call.bytes, call.comm->device);
        call.out = double_reach(call.out, out_bytes, call.comm->device);
        call.comm->shared->running++;
        double_queue(call.stream, call.comm->device, run_kernel, double_copy(&call, sizeof call));
    }
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    static const enum distspawn_type types[] = {
        [ncclInt8] = DISTSPAWN_I8,     [ncclUint8] = DISTSPAWN_U8,
        [ncclInt32] = DISTSPAWN_I32,   [ncclInt64] = DISTSPAWN_I64,
        [ncclFloat16] = DISTSPAWN_F16, [ncclFloat32] = DISTSPAWN_F32,
        [ncclFloat64] = DISTSPAWN_F64, [ncclFloat64 + 1] = DISTSPAWN_BF16};
    static const int ops[] = {[ncclSum] = DISTSPAWN_SUM,
                              [ncclProd] = DISTSPAWN_PRODUCT,
                              [ncclMax] = DISTSPAWN_MAX,
                              [ncclMin] = DISTSPAWN_MIN,
                              [ncclAvg] = DISTSPAWN_MEAN};
    size_t bytes = count * size_of(types[datatype]);

    return launch((struct call){comm, sendbuff, recvbuff, bytes, types[datatype], ops[op], stream},
                  bytes);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    RULE(datatype == ncclUint8, "only bytes are gathered");
    return launch((struct call){comm, sendbuff, recvbuff, sendcount, .op = GATHER, stream},
                  sendcount * comm->size);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    check_usable(comm);
    comm->is_finalized = true;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    RULE(!comm->is_ended, "a communicator was ended twice");
    while (comm->shared->running > 0 && !comm->shared->is_aborted)
        usleep(100);
    comm->is_ended = true;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    comm->shared->is_aborted = true;
    return ncclCommDestroy(comm);
}
