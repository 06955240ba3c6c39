/*
 * What srun leaves in the environment for the nodes. The names start with SLURM because no others
 * survive --export=NONE. Tasks do not inherit them.
 */
#pragma once

#include <stddef.h>

#include "base/env.h"

#define HANDOVER_WORDS "SLURM_DISTSPAWN_WORDS"                 /* all the user's words */
#define HANDOVER_SECRET "SLURM_DISTSPAWN_SECRET"               /* the step's */
#define HANDOVER_CHANNEL "SLURM_DISTSPAWN_CHANNEL"             /* the port on which srun listens */
#define HANDOVER_MASTER "SLURM_DISTSPAWN_MASTER"               /* see master.h */
#define HANDOVER_CPU_BIND "SLURM_DISTSPAWN_CPU_BIND"           /* "chosen" or "inherited" */
#define HANDOVER_GPUS_PER_TASK "SLURM_DISTSPAWN_GPUS_PER_TASK" /* as on srun's command line */

/* From sbatch or salloc to each srun of the job. */
#define HANDOVER_JOB_WORDS "SLURM_DISTSPAWN_JOB_WORDS"

static inline void handover_clear(const struct env *env)
{
    env->set(env, HANDOVER_WORDS, NULL);
    env->set(env, HANDOVER_SECRET, NULL);
    env->set(env, HANDOVER_CHANNEL, NULL);
    env->set(env, HANDOVER_MASTER, NULL);
    env->set(env, HANDOVER_CPU_BIND, NULL);
    env->set(env, HANDOVER_GPUS_PER_TASK, NULL);
}
