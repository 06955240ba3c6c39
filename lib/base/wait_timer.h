/*
 * Measures a wait for a timeout, leaving out any time in which this process was stopped. Otherwise
 * a job that Slurm has suspended would time out as soon as it resumed.
 *
 * The waiter must read the timer more often than every WAIT_TIMER_GAP seconds. A longer gap is
 * taken for a stop, and counts as only that long.
 */
#pragma once

#include "base/clock.h"

#define WAIT_TIMER_GAP 0.5

/* All zeros is a timer that starts when it is first read. */
struct wait_timer {
    double last_read, waited;
};

/* The seconds waited so far. */
static inline double wait_timer_read(struct wait_timer *timer)
{
    double now = clock_now();

    if (timer->last_read > 0)
        timer->waited += clock_earlier(now - timer->last_read, WAIT_TIMER_GAP);
    timer->last_read = now;
    return timer->waited;
}
