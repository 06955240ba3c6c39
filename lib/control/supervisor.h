/*
 * The supervisor is a child process that joins the other nodes, then starts this node's workers and
 * waits for them. Because it is a separate process, the caller's signal handlers and children are
 * untouched, and it can still end the workers if the caller is killed.
 */
#pragma once

#include <signal.h>

#include "control/worker_group.h"

/* Returns the supervisor's pid, and a pipe from which supervisor_join reads the outcome. */
pid_t supervisor_start(struct worker_group *group, const sigset_t *worker_mask, int *pipe);
struct outcome supervisor_join(pid_t pid, int pipe);

/* The signals that the supervisor forwards to the workers. */
void supervisor_signals(sigset_t *signals);
