/*
 * The site's PMIx, loaded when a rank first needs it. Linking to it would keep the library from
 * starting on a machine that has none, and the wheel from using the one that Slurm was built for.
 */
#pragma once

#include <pmix.h>

/* clang-format off */
#define PMIX_FUNCTIONS(X) \
    X(PMIx_Commit) X(PMIx_Error_string) X(PMIx_Fence_nb) X(PMIx_Finalize) X(PMIx_Get) \
    X(PMIx_Init) X(PMIx_Initialized) X(PMIx_Put)
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define PMIX_FUNCTION_POINTER(name) __typeof__(name) *name;
extern struct libpmix {
    PMIX_FUNCTIONS(PMIX_FUNCTION_POINTER)
} pmix;

/* Fills in `pmix`, unless that has been done. Any thread may call it. */
int libpmix_load(void);
