/* The reduce kernel: it combines several arrays into one, element by element. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "distspawn.h"

/*
 * Sources are combined from left to right, and every NaN comes out as the same one, so all kernels
 * give the same bits. The types are alike, or one is F32 and the other a 16-bit float.
 */
struct reduce_args {
    void *out; /* may be one of the sources */
    const void *const *sources;
    int source_count;
    size_t skip; /* elements at the start of each source to pass over */
    size_t count;
    enum distspawn_type from, to;
    enum distspawn_op op; /* MEAN adds */
    unsigned divisor;     /* of the result, if above 1 */
    bool bypass_cache;    /* the result is too large to stay there anyway */
};

/* Runs the fastest kernel that this CPU has. */
void reduce_kernel(const struct reduce_args *args);

/* The kernels. Each does the elements from first up to end. */
void reduce_kernel_portable(const struct reduce_args *args, size_t first, size_t end);
void reduce_kernel_simd(const struct reduce_args *args, size_t first, size_t end);
bool reduce_kernel_simd_is_usable(void);

static inline size_t type_size(enum distspawn_type type)
{
    if (type == DISTSPAWN_F16 || type == DISTSPAWN_BF16)
        return 2;
    return type == DISTSPAWN_F64 || type == DISTSPAWN_I64 ? 8 : 4;
}

/* The type that partial results are kept in. */
static inline enum distspawn_type type_accumulator(enum distspawn_type type)
{
    return type_size(type) == 2 ? DISTSPAWN_F32 : type;
}
