/* The all-reduce on host memory. */
#pragma once

#include "coll/communicator.h"

/* call->weight is the number of this task's replicas: the length of in, and of out. */
int comm_allreduce(struct communicator *comm, struct call *call, const void *const in[],
                   void *const out[]);

/* The same for a scope of one task, which needs no communicator. */
void task_allreduce(const struct call *call, const void *const in[], void *const out[]);
