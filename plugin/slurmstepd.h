/*
 * The plugin inside slurmstepd (SPANK's remote context), once for each node of a step. Before the
 * tasks are forked, it discovers the node and maps the memory that they share. Afterwards it
 * reports the first task that fails. This is the only part of the plugin that runs with root's real
 * uid.
 */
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
    bool cpus_chosen;        /* the user gave a CPU binding */
    int exited;              /* how many tasks have exited */
    bool reported;           /* a failure has been reported */
};

/* Runs with the user's effective uid. */
void slurmstepd_prepare(spank_t spank, int count, char *const site_words[]);

/* NULL unless the plugin is active for this step. */
struct step *slurmstepd_step(void);

/* These two run as root. */
void slurmstepd_task_exited(spank_t spank);
void slurmstepd_finish(void);
