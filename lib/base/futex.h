/* Futex wait and wake, on a word of memory that may be shared between processes. */
#pragma once

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

/* Sleeps while *word is value, for at most the given time. May return early. */
static inline void futex_wait(atomic_uint *word, unsigned value, double seconds)
{
    struct timespec span = clock_span(seconds);

    syscall(SYS_futex, word, FUTEX_WAIT, value, &span, NULL, 0);
}

static inline void futex_wake(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
