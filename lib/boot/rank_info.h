/* Where this process is in its job, according to the innermost launcher. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/env.h"
#include "launch/job.h"
#include "net/socket.h"

enum rendezvous {
    RENDEZVOUS_AUTO,
    RENDEZVOUS_NONE,
    RENDEZVOUS_PMIX,
    RENDEZVOUS_TCP,
    RENDEZVOUS_FILE
};

/* The options of distspawn_init. */
struct settings {
    double timeout;
    enum rendezvous rendezvous;
    struct endpoint endpoint;
    char path[PATH_MAX];
};

int settings_parse(struct settings *settings, const char *text);

/* Under PMIx the numbers are Slurm's, or unknown, until PMIx is asked. */
struct rank_info {
    struct settings settings; /* with the rendezvous decided */
    int rank, size, local_id;
    int local_size;         /* 0 if unknown */
    int node_index;         /* the launcher's; -1 if unknown */
    bool from_our_launcher; /* by one of our launchers, so that the DISTSPAWN_ variables are ours */
    bool slurm_pmix;        /* the PMIx server is this very step's */
    const char *secret;
};

int rank_info_find(struct rank_info *rank_info, const struct settings *settings,
                   const struct env *env);
