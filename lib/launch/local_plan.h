/* A plan for workers that we start ourselves, or only imagine: there is no Slurm step to read. */
#pragma once

#include "launch/plan.h"

struct local_request {
    const struct options *options;
    int task_count;           /* 0 for one task for each GPU, or 1 */
    int gpus_per_task;        /* 0 means 1 */
    const char *gpus;         /* a choice among the visible GPUs; NULL for all */
    const struct idset *cpus; /* NULL for all that are allowed */
    bool replay;              /* topology= is of some other machine, so ours has no say */
};

struct local_plan {
    char node[HOST_MAX];
    struct machine *machine;
    int task_count;
    struct allocation *allocations;
    struct plan plan;
};

/* Clear it afterwards, whatever the result. */
int local_plan_make(struct local_plan *local, const struct local_request *request);
void local_plan_clear(struct local_plan *local);
