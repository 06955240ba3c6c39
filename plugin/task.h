/*
 * The plugin inside each task (SPANK's remote context, task_init), as the user, after Slurm has
 * forked and bound the task and before exec. The task records its CPUs and GPUs in the node's
 * shared plan and waits for the first task to plan for all. It then binds itself and exports its
 * variables.
 */
#pragma once

#include "slurmstepd.h"

/* Does not return if the task must not run. */
void task_start(spank_t spank, struct step *step);
