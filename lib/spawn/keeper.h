/*
 * The keeper meets the other nodes, and starts and minds the workers, in a process of its own. That
 * way the caller's signals and children are untouched, and if the caller is killed, someone is left
 * to end the workers.
 */
#pragma once

#include <signal.h>

#include "spawn/crew.h"

/* Returns the keeper's id and a pipe that will hold its outcome. */
pid_t keeper_start(struct crew *crew, const sigset_t *worker_mask, int *pipe);
struct outcome keeper_join(pid_t keeper, int pipe);

/* Those that the keeper passes on to the workers. */
void keeper_signals(sigset_t *signals);
