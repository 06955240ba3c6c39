/* distspawn for CUDA programs. Results and errors are as in distspawn.h. */
#ifndef DISTSPAWN_NCCL_H
#define DISTSPAWN_NCCL_H

#include <nccl.h>

#include "distspawn.h"

#ifdef __cplusplus
extern "C" {
#endif

/*
 * A collective that gives every rank of the scope the same fresh id, made by the scope's rank 0.
 * An id serves one communicator, and its maker must live until that is set up. Needs no GPU.
 * Fails with -EIO, on every rank, if NCCL cannot make one.
 */
int distspawn_nccl_unique_id(distspawn_t *ds, enum distspawn_scope scope, ncclUniqueId *id);

/*
 * The GPUs of a scope, as a group. They are numbered by task, and then by distspawn_gpu's index.
 * Every array below has one entry for each GPU that this task drives, in that order. A handle
 * shares its job's rule of one thread at a time.
 *
 * The current device is kept, unless it is device 0 and that is not this task's. That is taken as
 * no choice, and becomes the task's first GPU, so that no context is made on another rank's.
 */
typedef struct distspawn_nccl distspawn_nccl_t;

enum distspawn_path {
    DISTSPAWN_VIA_NCCL = 1,
    /* Through pinned host memory and distspawn_allreduce_replicas. It runs no GPU kernel. */
    DISTSPAWN_VIA_HOST = 2
};

/*
 * A collective that prepares the paths, one or both joined by |. The job must outlive the handle.
 *
 * The ranks first compare what they have. Those faults fail every rank alike, name the culprit,
 * and leave the job usable:
 *   -ENODEV   a rank has no driver, no GPU, or one that it cannot use
 *   -EEXIST   two ranks have the same GPU, which NCCL refuses
 *   -EPROTO   ranks have different versions of NCCL, or ask for different paths
 *
 * Any later failure, here or below, aborts the communicators and fails the job as a collective
 * would: -EIO from CUDA or NCCL, -ECONNRESET if a rank died, -ETIMEDOUT at the job's timeout.
 */
int distspawn_nccl_init(distspawn_nccl_t **out, distspawn_t *ds, enum distspawn_scope scope,
                        int paths);

/* Every rank of the scope calls it. It waits for queued work. Accepts NULL and a failed handle. */
void distspawn_nccl_finalize(distspawn_nccl_t *gpus);

/*
 * The communicator of this task's index-th GPU, which the handle owns. NULL if there is none.
 *
 * It is non-blocking, as set-up could have no deadline otherwise. So when a call of your own
 * returns ncclInProgress, call distspawn_nccl_wait before you use the communicator or the stream
 * again.
 */
ncclComm_t distspawn_nccl_comm(const distspawn_nccl_t *gpus, int index);

/*
 * DDP2: reduces in place over every GPU of the scope. MEAN divides by all of them.
 *
 * It follows what the streams hold, and what is queued on them afterwards sees the result. The NCCL
 * path returns once it is queued, and as with NCCL itself, ranks must agree on the arguments. The
 * host path checks that they do, and returns when its last copy is queued.
 */
int distspawn_nccl_allreduce(distspawn_nccl_t *gpus, void *const buffers[], size_t count,
                             enum distspawn_type type, enum distspawn_op op,
                             const cudaStream_t streams[], enum distspawn_path path);

/* Each of all receives bytes from every GPU of the scope, in order. It takes the NCCL path. */
int distspawn_nccl_allgather(distspawn_nccl_t *gpus, const void *const mine[], void *const all[],
                             size_t bytes, const cudaStream_t streams[]);

/*
 * Waits until NCCL has queued what it was given and, unless streams is NULL, until they are idle.
 * Unlike cudaStreamSynchronize, it ends when a rank dies or the job's timeout passes.
 */
int distspawn_nccl_wait(distspawn_nccl_t *gpus, const cudaStream_t streams[]);

#ifdef __cplusplus
}
#endif

#endif
