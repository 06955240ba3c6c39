/* Dealing a node's allowed CPUs to its tasks, as near their GPUs as can be. */
#pragma once

#include "launch/placement.h"

/* Fills in each task's cpus, given its GPUs. */
int assign_cpus(struct placement *tasks, const struct request *request,
                const struct idset *allowed);
