/* The workers of one node: their plan, their place in the job, and what each is to do. */
#pragma once

#include "launch/local.h"
#include "launch/network.h"
#include "spawn/fleet.h"

struct crew {
    const struct arguments *arguments;
    /* Runs in a worker that is bound and has its variables. Gives an exit code, or fails. */
    int (*work)(const struct crew *crew);
    void *context;
    bool may_print; /* the command does; the library does not */

    /* Filled in by crew_plan and crew_meet. */
    struct site site;
    struct local_plan local;
    struct network network;
    struct fleet fleet;
    int plan_result;
};

/* A node that cannot start must still tell the others, so that failure comes from crew_meet. */
int crew_plan(struct crew *crew);
int crew_meet(struct crew *crew);
void crew_clear(struct crew *crew);

/* Binds the calling process and exports its variables. */
int crew_become_worker(const struct crew *crew, int id, const struct env *env);
