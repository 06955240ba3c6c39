/*
 * A struct env over the environment that slurmstepd keeps for the step, or for the task being
 * started. It works only in SPANK's remote context, where getenv would give slurmstepd's own. Both
 * slurmstepd, as root, and the tasks, as the user, call it.
 */
#pragma once

#include <slurm/spank.h>

#include "base/env.h"

/* A value from get lasts until the next set. */
struct env step_env(spank_t spank);
