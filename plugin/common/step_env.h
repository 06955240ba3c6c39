/* The environment that slurmstepd keeps for the step, or for the task being started. */
#pragma once

#include <slurm/spank.h>

#include "base/env.h"

/* A value from get lasts until the next set. */
struct env step_env(spank_t spank);
