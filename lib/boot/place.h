/* Where this process is in its job, according to the innermost launcher. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/env.h"
#include "base/socket.h"
#include "base/text.h"

#define RANKS_MAX (1 << 20)
#define DEFAULT_TIMEOUT 1800 /* seconds: long enough for one rank to write a checkpoint */

enum rendezvous { MEET_AUTO, MEET_NOBODY, MEET_PMIX, MEET_TCP, MEET_FILE };

/* The options of distspawn_init. */
struct settings {
    double timeout;
    enum rendezvous rendezvous;
    struct endpoint endpoint;
    char path[PATH_MAX];
};

int settings_parse(struct settings *settings, const char *text);

/* Under PMIx the numbers are Slurm's, or unknown, until PMIx is asked. */
struct place {
    struct settings settings; /* with the rendezvous decided */
    int rank, size, local_id;
    int local_size;  /* 0 if unknown */
    int node_index;  /* the launcher's; -1 if unknown */
    bool placed;     /* by one of our launchers, so that the DISTSPAWN_ variables are ours */
    bool slurm_pmix; /* the PMIx server is this very step's */
    const char *secret;
};

int place_find(struct place *place, const struct settings *settings, const struct env *env);

/* A batch script, or the shell of salloc, is no task of a step. */
static inline bool slurm_is_task(const struct env *env)
{
    return env->get(env, "SLURM_STEP_NUM_TASKS") && env->get(env, "SLURM_PROCID") &&
           text_to_int(env->get(env, "SLURM_STEP_ID"), 0, INT_MAX, &(int){0});
}
