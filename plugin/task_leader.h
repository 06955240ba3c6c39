/* The work that a node's first task does for all of them. */
#pragma once

#include "task_state.h"

/* Finds the master, makes the plan, and publishes both on the board. */
int leader_prepare_node(const struct task *task);

/* The part of that which fills in the board's master and network. */
int leader_prepare_network(const struct task *task);
