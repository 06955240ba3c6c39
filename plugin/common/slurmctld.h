/*
 * Requests to slurmctld, through libslurm, and all code that differs between Slurm's releases. srun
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

/* Signals every component of the step. False if the job is ending already. */
bool slurmctld_signal_step(struct step_id id, int signal);

int slurmctld_kill_wait(void);

/* SrunPortRange, or 0-0. It is read from slurm.conf, with no request. */
void slurmctld_srun_ports(int *first, int *last);
