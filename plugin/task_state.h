/* In a task: what it knows of itself before exec, and how it reports to the user. */
#pragma once

#include "slurmstepd.h"

struct task {
    spank_t spank;
    struct step *step;
    struct env env;
    struct channel channel;
    char node[HOST_MAX];
    char name[32]; /* JOB.STEP, with the id that the user knows for a heterogeneous job */
    int rank, size, local_id, node_rank, node_count;
};

/* Shows a message once for the step, or where srun cannot be reached, once for the node. */
void task_report(const struct task *task, enum message_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* "" if it is unset. */
const char *task_variable(const struct task *task, const char *name);
