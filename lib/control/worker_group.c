#include "control/worker_group.h"

#include <errno.h>

#include "base/macros.h"
#include "launch/bind.h"
#include "launch/export.h"

static void warn(const struct worker_group *worker_group, const char *text)
{
    if (worker_group->may_print && *text)
        fprintf(stderr, "distspawn: %s\n", text);
}

int worker_group_plan(struct worker_group *worker_group)
{
    const struct arguments *arguments = worker_group->arguments;
    struct local_request request = {&arguments->words, arguments->workers, .gpus = arguments->gpus};
    int rc = node_info_find(&worker_group->node_info, arguments, &process_env);

    worker_group->coordinator = (struct coordinator){.locks = {{-1, -1}}};
    if (rc < 0)
        return rc;
    rc = local_plan_make(&worker_group->local, &request);
    if (rc == 0 && *arguments->words.iface &&
        network_select(&worker_group->network, arguments->words.iface) < 0)
        rc = error_set(ENODEV, "%s: %s", worker_group->local.node, error_text());
    if (rc == 0)
        warn(worker_group, worker_group->local.plan.warning);
    worker_group->plan_result = rc;
    return worker_group->node_info.node_count > 1 ? 0 : rc;
}

int worker_group_join(struct worker_group *worker_group)
{
    const struct options *words = &worker_group->arguments->words;
    struct join_request join_request = {&worker_group->node_info, worker_group->arguments,
                                        worker_group->local.task_count,
                                        *words->addr ? "" : worker_group->network.address};

    if (worker_group->plan_result < 0)
        join_request.workers = worker_group->plan_result;

    int rc = coordinator_join(&worker_group->coordinator, &join_request);
    if (rc == 0 && !*words->iface && worker_group->node_info.node_count > 1) {
        const char *hosts[] = {worker_group->node_info.host, worker_group->coordinator.neighbour};

        network_repair(&worker_group->network, hosts, LENGTH(hosts));
    }
    return rc;
}

void worker_group_clear(struct worker_group *worker_group)
{
    coordinator_leave(&worker_group->coordinator);
    local_plan_clear(&worker_group->local);
}

int worker_group_become_worker(const struct worker_group *worker_group, int id,
                               const struct env *env)
{
    const struct assignment *assignment = &worker_group->coordinator.assignment;
    const struct placement *task = &worker_group->local.plan.tasks[id];
    struct launch launch = {
        .options = &worker_group->arguments->words,
        .launcher = "run",
        .node = worker_group->local.node,
        .rank = assignment->first_rank + id,
        .size = assignment->size,
        .local_id = id,
        .local_size = worker_group->local.task_count,
        .node_rank = assignment->node_rank,
        .node_count = worker_group->node_info.node_count,
        .master = *assignment->master ? assignment->master : worker_group->node_info.host,
        .secret = assignment->secret,
        .ports = assignment->ports,
        .network = &worker_group->network,
        .placement = task,
        .visible = &worker_group->local.allocations[id].visible,
    };

    if (bind_apply(&task->cpus, &task->numa, task->mem) < 0) {
        if (launch.options->bind == BIND_STRICT)
            return error_set(EINVAL, "bind=strict: %s", error_text());
        warn(worker_group, id == 0 ? error_text() : "");
    }
    if (worker_group->may_print && launch.options->verbose)
        export_describe(&launch);
    return export_task(&launch, env);
}
