/* The plugin inside a task, after Slurm has forked and bound it and dropped to the user. */
#pragma once

#include "slurmstepd.h"

/* Does not return if the task must not run. */
void task_start(spank_t spank, struct step *step);
