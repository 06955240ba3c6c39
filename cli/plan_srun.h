/*
 * Reads srun's options for `distspawn plan`, and works out what Slurm would give the job's first
 * node. It does not ask Slurm. Mistakes exit with a usage error.
 */
#pragma once

#include "plan_variables.h"

enum srun_count {
    NODES,
    TASKS,
    TASKS_PER_NODE,
    TASKS_PER_GPU_ASKED,
    GPUS_IN_ALL,
    GPUS_PER_NODE,
    GPUS_OF_A_TASK,
    CPUS_PER_TASK,
    CPUS_PER_GPU,
    SRUN_COUNTS
};

struct srun_line {
    bool is_used;            /* the command line has an option that only srun has */
    bool is_named;           /* and the word srun, after which -n, -o and --gpus are srun's */
    int counts[SRUN_COUNTS]; /* 0 if not given */
    bool is_cyclic;
};

bool srun_line_knows(const char *argument);

/* Takes one option, and returns how many arguments that was. --distspawn adds to the words. */
int srun_line_take(struct srun_line *line, struct options *words, char **argument);

/* Fills in the request for the first node, and the job's shape. Its size is 0 without -n. */
void srun_line_resolve(const struct srun_line *line, struct local_request *request,
                       struct planned_job *job);

/* How many CPUs the line asks for a task with so many GPUs, or 0. */
int srun_line_cpus(const struct srun_line *line, int gpu_count);
