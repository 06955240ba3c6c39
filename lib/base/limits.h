/* Limits that the kernel would enforce with a signal. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/resource.h>

/* Growing a file, or a memfd, past ulimit -f raises SIGXFSZ. */
static inline bool limits_allow_file(size_t bytes)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_FSIZE, &limit) < 0 || bytes <= limit.rlim_cur;
}
