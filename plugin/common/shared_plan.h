/*
 * Memory that a node's tasks share between fork and exec. Each writes down what Slurm gave it,
 * the first task plans for all, and each reads its placement back.
 */
#pragma once

#include <stdatomic.h>

#include "common/master.h"
#include "launch/plan.h"
#include "net/network.h"

/* The part in shared memory. slurmstepd reads only the state. */
struct shared_header {
    atomic_uint state, arrivals;
    atomic_uint shown; /* a bit for each kind of note that a task had to print itself */
    struct master master;
    struct network network;
};

struct shared_plan {
    int task_count;
    struct shared_header *header;
    struct allocation *allocations;
    struct placement *placements;
};

int shared_plan_create(struct shared_plan *shared_plan, int task_count);
void shared_plan_destroy(struct shared_plan *shared_plan);

void shared_plan_arrive(struct shared_plan *shared_plan);
int shared_plan_await_arrivals(struct shared_plan *shared_plan);

void shared_plan_publish(struct shared_plan *shared_plan);
/* False if the board was abandoned instead. */
bool shared_plan_await_plan(struct shared_plan *shared_plan);

/* Ends every wait. Does nothing, and returns false, once the plan is published. */
bool shared_plan_abandon(struct shared_plan *shared_plan);
