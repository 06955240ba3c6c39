/* The planner's input, which is a request, and its output, which is a placement for each task. */
#pragma once

#include "launch/options.h"
#include "topo/visible.h"

#define LOCAL_TASKS_MAX 4096

/* What a task holds before we place it. */
struct allocation {
    struct idset cpus;
    struct visible visible;
    struct gpu_access access;
};

struct request {
    const struct options *options;
    const struct machine *machine;
    const char *node; /* its name, for messages */
    int task_count;
    const struct allocation *allocations; /* one for each task */
    int gpus_per_task;                    /* 0 means 1 */
    bool from_slurm;
    bool cpus_chosen; /* by the user, with --cpu-bind */
    bool mem_bound;   /* by the user, with --mem-bind */
    bool confined;    /* device cgroups give each task GPUs of its own, numbered from 0 */
};

struct placement {
    int first_gpu, gpu_count; /* a run of the task's visible entries */
    int gpus[GPUS_MAX];       /* the machine's GPU behind each, or GPU_UNKNOWN */
    enum gpu_vendor vendor;
    bool are_gpus_shared; /* by some tasks of this node, if not by this one */
    struct idset cpus, numa;
    int core_count;
    enum mem_policy mem;
};

/* How far a CPU is from the nearest of a task's GPUs; 0 if it has none that could be located. */
int placement_distance(const struct placement *task, const struct cpu *cpu);

/* The ordinal under which the task will see its index-th GPU. */
int placement_ordinal(const struct placement *task, const struct options *options, int index);
