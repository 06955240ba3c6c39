/* The workers of one node: their plan, their place in the job, and what each is to do. */
#pragma once

#include "control/coordinator.h"
#include "launch/local_plan.h"
#include "net/network.h"

struct worker_group {
    const struct arguments *arguments;
    /* Runs in a worker that is bound and has its variables. Gives an exit code, or fails. */
    int (*work)(const struct worker_group *worker_group);
    void *context;
    bool may_print; /* the command does; the library does not */

    /* Filled in by crew_plan and crew_meet. */
    struct node_info node_info;
    struct local_plan local;
    struct network network;
    struct coordinator coordinator;
    int plan_result;
};

/* A node that cannot start must still tell the others, so that failure comes from crew_meet. */
int worker_group_plan(struct worker_group *worker_group);
int worker_group_join(struct worker_group *worker_group);
void worker_group_clear(struct worker_group *worker_group);

/* Binds the calling process and exports its variables. */
int worker_group_become_worker(const struct worker_group *worker_group, int id,
                               const struct env *env);
