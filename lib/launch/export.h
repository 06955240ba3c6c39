/* The last step of a launch: telling a task who it is and what it has. */
#pragma once

#include "launch/plan.h"
#include "net/network.h"
#include "net/port.h"

struct launch {
    const struct options *options;
    const char *launcher; /* "run", or "srun:JOB.STEP" */
    const char *node;
    int rank, size, local_id, local_size, node_rank, node_count;
    const char *master, *secret;
    const int *ports;
    const struct network *network;
    const struct placement *placement;
    const struct visible *visible;
};

int export_task(const struct launch *launch, const struct env *env);

/* The line that `verbose` prints, on standard error. */
void export_describe(const struct launch *launch);
