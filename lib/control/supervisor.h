/*
 * The keeper meets the other nodes, and starts and minds the workers, in a process of its own. That
 * way the caller's signals and children are untouched, and if the caller is killed, someone is left
 * to end the workers.
 */
#pragma once

#include <signal.h>

#include "control/worker_group.h"

/* Returns the keeper's id and a pipe that will hold its outcome. */
pid_t supervisor_start(struct worker_group *worker_group, const sigset_t *worker_mask, int *pipe);
struct outcome supervisor_join(pid_t supervisor, int pipe);

/* Those that the keeper passes on to the workers. */
void supervisor_signals(sigset_t *signals);
