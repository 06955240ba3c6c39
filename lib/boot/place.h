/* Where this process is in its job, according to the innermost launcher. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/env.h"
#include "base/socket.h"

#define RANKS_MAX (1 << 20)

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
