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

#ifdef __cplusplus
}
#endif

#endif
