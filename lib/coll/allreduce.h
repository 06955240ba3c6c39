/* The all-reduce on host memory. */
#pragma once

#include "coll/communicator.h"

/* The call's weight is the number of inputs, and of outputs. */
int comm_allreduce(struct communicator *comm, struct call *call, const void *const in[],
                   void *const out[]);

/* The same for a task alone. */
void task_allreduce(const struct call *call, const void *const in[], void *const out[]);
