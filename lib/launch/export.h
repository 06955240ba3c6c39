/*
 * The last step of a launch: sets the environment variables that give a task its rank, the master's
 * address, and its GPUs and CPUs, in the forms that PyTorch, JAX and libdistspawn read.
 */
#pragma once

#include "launch/attempt.h"
#include "launch/plan.h"
#include "net/network.h"

struct launch {
    const struct options *options;
    const char *launcher; /* "run", or "srun:JOB.STEP" */
    const char *node;
    int rank, size, local_id, local_size, node_rank, node_count;
    const char *master;
    const char *supervisor; /* the name of its socket; NULL if there is none */
    bool has_terminal;      /* as standard output */
    const struct attempt *attempt;
    const struct network *network;
    const struct placement *placement;
    const struct visible *visible;
};

int export_task(const struct launch *launch, const struct env *env);

/* Prints the line for the word `verbose` on standard error. */
void export_describe(const struct launch *launch);
