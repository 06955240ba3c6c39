/*
 * Turns the arguments' types and operation into constants, so that the compiler makes one loop for
 * each. The including kernel defines KERNEL, its functions' attributes, and then run().
 */
#pragma once

#include "coll/reduce_kernel.h"

#define INLINE static inline __attribute__((always_inline)) KERNEL

struct recipe {
    enum distspawn_type from, to;
    enum distspawn_op op;
};

INLINE void run(const struct reduce_args *args, size_t first, size_t end, struct recipe recipe);

INLINE void dispatch_op(const struct reduce_args *args, size_t first, size_t end,
                        enum distspawn_type from, enum distspawn_type to)
{
    if (args->op == DISTSPAWN_MIN)
        run(args, first, end, (struct recipe){from, to, DISTSPAWN_MIN});
    else if (args->op == DISTSPAWN_MAX)
        run(args, first, end, (struct recipe){from, to, DISTSPAWN_MAX});
    else
        run(args, first, end, (struct recipe){from, to, DISTSPAWN_SUM});
}

INLINE void dispatch(const struct reduce_args *args, size_t first, size_t end)
{
#define CASE(source, result)                                                   \
    case DISTSPAWN_##source * 8 + DISTSPAWN_##result:                          \
        dispatch_op(args, first, end, DISTSPAWN_##source, DISTSPAWN_##result); \
        break

    switch (args->from * 8 + args->to) {
        CASE(F32, F32);
        CASE(F64, F64);
        CASE(I32, I32);
        CASE(I64, I64);
        CASE(F16, F16);
        CASE(F16, F32);
        CASE(F32, F16);
        CASE(BF16, BF16);
        CASE(BF16, F32);
        CASE(F32, BF16);
    default:
        __builtin_unreachable();
    }
#undef CASE
}
