/* The work that a node's first task does for all of them. */
#pragma once

#include "task.h"

/* Finds the master, makes the plan, and publishes both on the board. */
int leader_prepare_node(const struct task *task);
