#include "control/worker_group.h"

#include <errno.h>
#include <unistd.h>

#include "base/macros.h"
#include "control/warm.h"
#include "launch/bind.h"
#include "launch/export.h"

static void warn(const struct worker_group *group, const char *text)
{
    if (group->is_command && *text)
        error_print(text);
}

static void warn_of_unused_words(const struct worker_group *group)
{
    const struct options *words = &group->arguments->words;

    if (group->node_info.has_plugins_ports && (words->ports.master || words->ports.first))
        warn(group, "port= and ports= have no effect in -o, as the plugin has chosen this step's "
                    "ports; give them to --distspawn");
    if (options_is_warm(words) && !worker_group_is_warm(group))
        warn(group, WARM_COMMAND_ADVICE);
    warn(group, options_conflict(words));
}

int worker_group_plan(struct worker_group *group)
{
    const struct arguments *arguments = group->arguments;
    struct local_request request = {&arguments->words, arguments->workers, .gpus = arguments->gpus};
    int rc = node_info_find(&group->node_info, arguments, &process_env);

    group->membership = (struct membership){.locks = {{-1, -1}}};
    if (rc < 0)
        return rc;
    if (group->node_info.is_coordinator)
        warn_of_unused_words(group);
    rc = local_plan_make(&group->local, &request);
    if (rc == 0 && *arguments->words.iface &&
        network_select(&group->network, arguments->words.iface, group->node_info.node_count > 1) <
            0)
        rc = error_set(ENODEV, "%s: %s", group->local.node, error_text());
    if (rc == 0)
        warn(group, group->local.plan.warning);
    group->plan_result = rc;
    return group->node_info.node_count > 1 ? 0 : rc;
}

int worker_group_join(struct worker_group *group)
{
    const struct options *words = &group->arguments->words;
    struct join_request request = {&group->node_info, group->arguments, group->local.task_count,
                                   *words->addr ? "" : group->network.address};

    if (group->plan_result < 0)
        request.workers = group->plan_result;

    int rc = join_nodes(&group->membership, &request);
    if (rc == 0 && !*group->network.gloo && group->node_info.node_count > 1) {
        const char *hosts[] = {group->node_info.master_host, group->membership.neighbour};

        network_choose_gloo_iface(&group->network, hosts, LENGTH(hosts));
    }
    return rc;
}

void worker_group_clear(struct worker_group *group)
{
    membership_clear(&group->membership);
    local_plan_clear(&group->local);
}

const char *worker_group_master(const struct worker_group *group)
{
    const char *chosen = group->membership.assignment.master;

    return *chosen ? chosen : group->node_info.master_host;
}

bool worker_group_is_warm(const struct worker_group *group)
{
    return options_is_warm(&group->arguments->words) && group->is_command &&
           warm_takes(group->context);
}

int worker_group_become_worker(const struct worker_group *group, int id,
                               const struct attempt *attempt, const char *supervisor,
                               const struct env *env)
{
    const struct assignment *assignment = &group->membership.assignment;
    const struct placement *task = &group->local.plan.tasks[id];
    struct launch launch = {
        .options = &group->arguments->words,
        .launcher = "run",
        .node = group->local.node,
        .rank = assignment->first_rank + id,
        .size = assignment->size,
        .local_id = id,
        .local_size = group->local.task_count,
        .node_rank = assignment->node_rank,
        .node_count = group->node_info.node_count,
        .master = worker_group_master(group),
        .supervisor = supervisor,
        .has_terminal = isatty(STDOUT_FILENO),
        .is_watched = isatty(STDERR_FILENO) || env->get(env, "DISTSPAWN_TERMINAL"),
        .program = group->is_command ? program_identify(group->context) : (struct program){0},
        .attempt = attempt,
        .network = &group->network,
        .placement = task,
        .visible = &group->local.allocations[id].visible,
    };
    char warning[ERROR_MAX];

    if (launch.rank == 0 && attempt->number == 0 && !group->arguments->master.port &&
        export_would_replace_master(&launch, env, "-o ", warning))
        warn(group, warning);
    if (bind_apply(&task->cpus, &task->numa, task->mem) < 0) {
        if (launch.options->bind == BIND_STRICT)
            return error_set(EINVAL, "bind=strict: %s", error_text());
        warn(group, id == 0 ? error_text() : "");
    }
    if (group->is_command && launch.options->verbose)
        export_describe(&launch);
    return export_task(&launch, env);
}
