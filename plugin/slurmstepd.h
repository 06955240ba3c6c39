/*
 * The plugin inside slurmstepd (SPANK's remote context), once for each node of a step. Before the
 * tasks are forked, it discovers the node, maps the memory that they share, and opens what their
 * supervisors will need. Afterwards it reports a failed task that no supervisor has. This is the
 * only part of the plugin that runs with root's real uid.
 */
#pragma once

#include "common/channel.h"
#include "common/shared_plan.h"
#include "common/slurmctld.h"
#include "control/oom.h"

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
    int supervisor;          /* its executable, or -1 if the tasks run without one */
    char supervisor_error[ERROR_MAX];
    int endings[2]; /* a socket pair, on which the supervisors send an enum task_ending */
    int cgroup;     /* slurmstepd's own folder, or -1 */
    bool signals_only_tasks;
    int exited;    /* how many tasks have exited */
    bool reported; /* a failure has been reported */
};

/* Runs with the user's effective uid. */
void slurmstepd_prepare(spank_t spank, int count, char *const site_words[]);

/* NULL unless the plugin is active for this step. */
struct step *slurmstepd_step(void);

/* For the memory cgroup of one of the tasks. */
struct oom_source slurmstepd_open_oom_source(int local_id);

/* These two run as root. */
void slurmstepd_task_exited(spank_t spank);
void slurmstepd_finish(void);
