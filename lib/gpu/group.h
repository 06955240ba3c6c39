/* The handle behind distspawn_nccl_t. */
#pragma once

#include <stdbool.h>

#include "distspawn_nccl.h"
#include "launch/driver.h"
#include "private.h"

#define STAGING_SLOTS 3 /* one being filled, one being summed and one being emptied */

struct staging {
    char *memory;
    bool is_pinned;
    cudaStream_t down, up; /* from the GPU and back, so that both directions run at once */
    cudaEvent_t ready, filled[STAGING_SLOTS], emptied[STAGING_SLOTS];
};

struct member {
    int device;
    ncclComm_t comm;
    struct staging staging;
};

struct distspawn_nccl {
    distspawn_t *ds;
    enum distspawn_scope scope;
    int paths;
    int version;     /* of the NCCL that is loaded */
    int first, size; /* our first GPU's number in the group, and the group's size */
    int count;
    struct member members[GPUS_MAX];
};

/* Both give 0, or -EIO with a message that names the rank, the GPU and what it was doing. */
int member_cuda(const distspawn_nccl_t *group, const struct member *member, const char *doing,
                cudaError_t result);
int member_nccl(const distspawn_nccl_t *group, const struct member *member, const char *doing,
                ncclResult_t result);

int member_select(const distspawn_nccl_t *group, const struct member *member);

/* 1 while the member is busy, 0 when it is done, or an error. */
typedef int busy_test(const distspawn_nccl_t *group, int index, const void *context);

/* Waits for every member, and gives up when a rank is lost or the job's timeout has passed. */
int group_await(const distspawn_nccl_t *group, busy_test *is_busy, const void *context,
                const char *what);

/* A collective: compares the ranks' GPUs, and fills in the version, first and size. */
int census_take(distspawn_nccl_t *group);

int comms_create(distspawn_nccl_t *group);
busy_test comms_is_busy;
/* Closes a group of NCCL calls, whose first error is rc, and waits until they are queued. */
int comms_end_group(distspawn_nccl_t *group, int rc, const char *what);
void comms_destroy(distspawn_nccl_t *group);
void comms_abort(distspawn_nccl_t *group);

/* What the caller asked of distspawn_nccl_allreduce. */
struct device_reduction {
    void *const *buffers;
    size_t count;
    enum distspawn_type type;
    enum distspawn_op op;
    const cudaStream_t *streams;
};

int staging_create(distspawn_nccl_t *group);
int staging_allreduce(distspawn_nccl_t *group, const struct device_reduction *reduction);
void staging_destroy(distspawn_nccl_t *group);
