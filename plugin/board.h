/*
 * Memory that a node's tasks share between fork and exec. Each writes down what Slurm gave it,
 * the first task plans for all, and each reads its placement back.
 */
#pragma once

#include <stdatomic.h>

#include "launch/network.h"
#include "launch/plan.h"
#include "master.h"

/* The part in shared memory. slurmstepd reads only the state. */
struct board_notices {
    atomic_uint state, arrivals;
    atomic_uint shown; /* a bit for each kind of note that a task had to print itself */
    struct master master;
    struct network network;
};

struct board {
    int task_count;
    struct board_notices *notices;
    struct holding *holdings;
    struct placement *placements;
};

int board_create(struct board *board, int task_count);
void board_destroy(struct board *board);

void board_arrive(struct board *board);
int board_await_arrivals(struct board *board);

void board_publish(struct board *board);
/* False if the board was abandoned instead. */
bool board_await_plan(struct board *board);

/* Ends every wait. Does nothing, and returns false, once the plan is published. */
bool board_abandon(struct board *board);
