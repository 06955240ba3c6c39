#include "task_leader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/text.h"
#include "common/srun_vars.h"

static int count_at(const char *digits)
{
    return (int)MIN(strtoul(digits, NULL, 10), GPUS_MAX);
}

/* The N of a --gpus-per-task=N that Slurm turned into a binding, or 0. */
static int bound_gpus_per_task(const struct task *task)
{
    const char *found = strstr(task_variable(task, "SLURMD_TRES_BIND"), "per_task:");

    return found ? count_at(found + strlen("per_task:")) : 0;
}

/* The count at the end of "2", "a100:2" or "gres/gpu:a100=2", or 0. Stops at a comma. */
static int count_in(const char *request)
{
    const char *start = request + strcspn(request, ",");

    while (start > request && !strchr(":=", start[-1]))
        start--;
    return count_at(start);
}

/* Newer Slurm releases list the request among others, as in "cpu=4,gres/gpu=2". */
static int listed_gpus_per_task(const struct task *task)
{
    const char *list = task_variable(task, "SLURM_TRES_PER_TASK");
    const char *found = strstr(list, "gres/gpu=");

    if (!found)
        found = strstr(list, "gres/gpu:");
    return found ? count_in(found) : 0;
}

static int gpus_per_task(const struct task *task)
{
    int count = bound_gpus_per_task(task);

    if (count == 0)
        count = count_in(task_variable(task, SRUN_VAR_GPUS_PER_TASK));
    if (count == 0)
        count = count_in(task_variable(task, "SLURM_GPUS_PER_TASK"));
    return count ? count : listed_gpus_per_task(task);
}

/* Whether device cgroups keep the node's tasks from opening each other's GPUs. */
static bool is_confined(const struct task *task)
{
    const struct step *step = task->step;
    const struct allocation *allocations = step->shared_plan.allocations;

    for (int id = 0; id < step->shared_plan.task_count; id++) {
        const struct gpu_access *access = &allocations[id].access;

        if (visible_equal(&allocations[id].visible, &step->visible))
            continue;
        if (access->denied_files > 0 && access->allowed_files < step->visible.count)
            return true;
        /*
         * Tasks that were given different GPUs can have equal lists only if each is confined and
         * numbers its own from 0.
         */
        if (id > 0 && bound_gpus_per_task(task) &&
            visible_equal(&allocations[id].visible, &allocations[0].visible))
            return true;
    }
    return false;
}

static void warn_of_few_cpus(const struct task *task)
{
    const struct shared_plan *shared = &task->step->shared_plan;
    struct idset all = {0};
    int wanted = 1;

    for (int id = 0; id < shared->task_count; id++)
        idset_merge(&all, &shared->allocations[id].cpus);
    if (!*task_variable(task, "SLURM_HET_SIZE")) /* or the number may be another component's */
        text_to_int(task_variable(task, "SLURM_CPUS_PER_TASK"), 1, IDSET_LIMIT, &wanted);

    int cpus = idset_count(&all);
    if (cpus >= wanted * shared->task_count || task->step->cpus_chosen ||
        *task_variable(task, "SLURM_OVERCOMMIT"))
        return;
    if (strcmp(task_variable(task, SRUN_VAR_CPU_BIND), "inherited") == 0)
        task_report(
            task, MESSAGE_WARN_FEW_CPUS,
            "%d tasks on %s are crowded onto CPUs %s, as SLURM_CPU_BIND is inherited from an "
            "enclosing step; unset it before srun",
            shared->task_count, task->node, IDSET_TEXT(&all));
    else if (wanted > 1) /* in Slurm 22.05 and 23.02, srun does not inherit sbatch's -c */
        task_report(task, MESSAGE_WARN_FEW_CPUS,
                    "the job asked for %d CPUs a task, but this step has %d on %s; use srun -c %d",
                    wanted, cpus / shared->task_count, task->node, wanted);
}

static int make_plan(const struct task *task, const struct machine *machine)
{
    const struct step *step = task->step;
    const struct shared_plan *shared = &step->shared_plan;
    struct plan plan = {.tasks = shared->placements};
    struct request request = {
        .options = &step->options,
        .machine = machine,
        .node = task->node,
        .task_count = shared->task_count,
        .allocations = shared->allocations,
        .gpus_per_task = gpus_per_task(task),
        .from_slurm = true,
        .cpus_chosen = step->cpus_chosen,
        .mem_bound = *task_variable(task, "SLURM_MEM_BIND_TYPE"),
        .confined = is_confined(task),
    };

    /* NCCL needs a task's peers visible to use NVLink, so Slurm's narrowing is undone. */
    for (int id = 0; id < shared->task_count && !request.confined; id++)
        shared->allocations[id].visible = step->visible;

    int rc = plan_make(&plan, &request);
    if (rc < 0)
        return rc;
    if (*plan.warning)
        task_report(task, MESSAGE_WARN_PLACEMENT, "%s", plan.warning);
    if (request.confined && shared->task_count > 1 && !step->options.isolate)
        task_report(task, MESSAGE_WARN_CONFINED,
                    "tasks on %s cannot open each other's GPUs, so NCCL may lose NVLink; use "
                    "--gpus-per-node, or --gres-flags=allow-task-sharing from Slurm 23.11",
                    task->node);
    warn_of_few_cpus(task);
    return 0;
}

int leader_prepare_node(const struct task *task)
{
    struct step *step = task->step;
    int rc = leader_prepare_network(task);

    if (rc == 0 && !step->machine &&
        machine_load(&step->machine, step->options.topology, &step->driver) < 0)
        rc = error_set(EINVAL, "%s: %s", task->node, error_text());
    if (rc == 0)
        rc = shared_plan_await_arrivals(&step->shared_plan);
    if (rc == 0)
        rc = make_plan(task, step->machine);
    if (rc == 0)
        shared_plan_publish(&step->shared_plan);
    return rc;
}
