/* A rank's GPUs, with a stream and a buffer on each, for the programs in this folder. */
#pragma once

#include "../programs/expect.h"
#include "distspawn_nccl.h"

#define CUDA(call) EXPECT((call) == cudaSuccess)
#define BOTH_PATHS (DISTSPAWN_VIA_NCCL | DISTSPAWN_VIA_HOST)

enum { MOST_GPUS = 64 };

static distspawn_t *ds;
static distspawn_nccl_t *gpus;
static int gpu_count;
static cudaStream_t streams[MOST_GPUS];
static void *buffers[MOST_GPUS];

static inline void select_gpu(int index)
{
    CUDA(cudaSetDevice(distspawn_gpu(ds, index)));
}

static inline void prepare_gpus(size_t bytes)
{
    gpu_count = distspawn_gpu_count(ds);
    for (int i = 0; i < gpu_count; i++) {
        select_gpu(i);
        CUDA(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
        CUDA(cudaMalloc(&buffers[i], bytes));
    }
}

static inline void copy(int index, void *to, const void *from, size_t bytes,
                        enum cudaMemcpyKind kind)
{
    select_gpu(index);
    CUDA(cudaMemcpyAsync(to, from, bytes, kind, streams[index]));
    CUDA(cudaStreamSynchronize(streams[index]));
}

/* What a program does that calls NCCL itself: a float32 sum in place. */
static inline void queue_plain_sum(size_t count)
{
    ncclGroupStart();
    for (int i = 0; i < gpu_count; i++)
        ncclAllReduce(buffers[i], buffers[i], count, ncclFloat32, ncclSum,
                      distspawn_nccl_comm(gpus, i), streams[i]);

    ncclResult_t result = ncclGroupEnd();
    EXPECT(result == ncclSuccess || result == ncclInProgress);
    EXPECT(distspawn_nccl_wait(gpus, NULL) == 0);
}
