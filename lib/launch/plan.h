/* The planner: which GPUs, CPUs and memory each task of one node gets. It does no I/O. */
#pragma once

#include "base/error.h"
#include "launch/placement.h"

struct plan {
    struct placement *tasks; /* the caller's array, one for each task */
    char warning[ERROR_MAX]; /* why some task is not near its GPU; else empty */
};

int plan_make(struct plan *plan, const struct request *request);
