/* What distspawn check finds in libdistspawn-nccl with dlopen, so that it starts without CUDA. */
#pragma once

#include "distspawn.h"

#define PROBE_LIBRARY "libdistspawn-nccl.so.0"
#define PROBE_FUNCTION "distspawn_private_probe_gpus"
#define SURVEY_FUNCTION "distspawn_private_survey_gpus"

#define PROBE_BYTES ((size_t)25 << 20) /* the size of PyTorch's gradient buckets */
#define PROBE_ROUNDS 5

enum probe_path { PROBE_NCCL = 1, PROBE_STAGED = 2 };

/* A collective: sums PROBE_BYTES over the job's GPUs, verifies that, and times one round. */
int distspawn_private_probe_gpus(distspawn_t *ds, enum probe_path path, double *seconds);

struct gpu_survey {
    int cuda_driver, nccl;   /* versions, as those libraries give them; 0 if unknown */
    double bytes_per_second; /* from pinned host memory and back, for the slowest of the GPUs */
};

/* Not a collective: looks at this rank's own GPUs. The buffer has PROBE_BYTES. */
int distspawn_private_survey_gpus(const distspawn_t *ds, void *buffer, struct gpu_survey *survey);

/* Small whole numbers, whose sums are exact. Their period is no factor of a chunk's size. */
static inline void probe_fill(float *values, int replica)
{
    for (size_t i = 0; i < PROBE_BYTES / sizeof *values; i++)
        values[i] = (float)(i % 13 + replica % 2);
}

/* The first element that is not the sum of so many replicas, or -1. */
static inline long probe_find_wrong(const float *values, int replicas)
{
    for (size_t i = 0; i < PROBE_BYTES / sizeof *values; i++) {
        size_t sum = i % 13 * replicas + replicas / 2;

        if (values[i] != (float)sum)
            return (long)i;
    }
    return -1;
}
