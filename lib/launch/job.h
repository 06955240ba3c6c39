/* Limits, defaults and checks that the launchers share with the library in the ranks they start. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/env.h"
#include "base/text.h"

#define RANKS_MAX (1 << 20)
#define DEFAULT_TIMEOUT 1800 /* seconds: long enough for one rank to write a checkpoint */

/* True in a task of a job step. False in a batch script or the shell of salloc. */
static inline bool slurm_is_task(const struct env *env)
{
    return env->get(env, "SLURM_STEP_NUM_TASKS") && env->get(env, "SLURM_PROCID") &&
           text_to_int(env->get(env, "SLURM_STEP_ID"), 0, INT_MAX, &(int){0});
}
