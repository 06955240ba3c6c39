/* The plugin inside slurmstepd. This is all that runs with root's real uid. */
#pragma once

#include "common/channel.h"
#include "common/shared_plan.h"
#include "common/slurmctld.h"

/* Made once for each node, and inherited by its tasks. */
struct step {
    struct step_id id;
    struct options options;
    char error[ERROR_MAX]; /* kept for a task to report: failing here could drain the node */
    struct shared_plan shared_plan;
    struct port_locks locks;
    struct visible visible; /* before Slurm narrows it for each task */
    struct gpu_list driver;
    struct machine *machine; /* NULL under topology=, which a task loads as the user */
    bool cpus_chosen;
    int exited;
    bool reported;
};

/* Runs with the user's effective uid. */
void slurmstepd_prepare(spank_t spank, int count, char *const site_words[]);

/* NULL unless this step is ours. */
struct step *slurmstepd_step(void);

void slurmstepd_task_exited(spank_t spank);
void slurmstepd_finish(void);
