/*
 * A test double of the CUDA runtime and NCCL, for LD_PRELOAD. It is for tests of sums, which the
 * real NCCL cannot make without a GPU; the CUDA stand-in is for all else. Streams are threads, and
 * device memory faults when the host touches it. A broken rule of the real libraries ends the
 * process.
 *
 * $GPU_DOUBLE holds words: corrupt (NCCL's sums are wrong), slow (copies take 200 MB/s),
 * old-driver, version=N.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RULE(holds, rule)                              \
    do {                                               \
        if (!(holds)) {                                \
            fprintf(stderr, "GPU double: %s\n", rule); \
            _exit(98);                                 \
        }                                              \
    } while (0)

/* What follows the word, or NULL. */
static inline const char *double_word(const char *word)
{
    const char *words = getenv("GPU_DOUBLE"), *found = words ? strstr(words, word) : NULL;

    return found ? found + strlen(word) : NULL;
}

static inline void *double_copy(const void *original, size_t size)
{
    void *copy = malloc(size);

    RULE(copy, "out of memory");
    return memcpy(copy, original, size);
}

/* Where the bytes of a range of this device's memory really are. */
void *double_reach(const void *pointer, size_t bytes, int device);

/* The stream must be the device's. Returns at once. */
void double_queue(cudaStream_t stream, int device, cudaHostFn_t function, void *argument);
