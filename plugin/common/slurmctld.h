/*
 * Requests to slurmctld, through libslurm, which differ between Slurm's releases. srun
 * calls these as the user (local context). slurmstepd (remote context) calls only step_identify
 * and, as root, slurmctld_signal_step.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <slurm/spank.h>

#include "net/socket.h"

/* Not in Slurm's headers, but what srun -K sends: TERM, then KILL after KillWait. */
#define SIGNAL_TERM_THEN_KILL 991

struct step_id {
    uint32_t job, step;
};

/* False for the batch, extern and interactive steps, which have no ranks. */
bool step_identify(struct step_id *id, spank_t spank);

/* Names the node that holds rank 0, and any other node of the step or "". One request. */
bool slurmctld_find_nodes(struct step_id id, char first[HOST_MAX], char other[HOST_MAX]);

/* The node's NodeAddr, or failing that its name. One request. */
void slurmctld_node_address(char address[HOST_MAX], const char *node);

/* Whether the job is cancelled, out of time, or in the grace time of its pre-emption. */
bool slurmctld_is_ending_job(struct step_id id);

/* Until the time limit of the job or of the step. Infinite if there is none, or no answer. */
double slurmctld_seconds_left(struct step_id id);

enum signal_result { SIGNAL_SENT, SIGNAL_FAILED, JOB_IS_ENDING };

/* Signals every component of the step. It fails while slurmctld is down or the job is suspended. */
enum signal_result slurmctld_signal_step(struct step_id id, int signal);
