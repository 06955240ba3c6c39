#include "spawn/crew.h"

#include <errno.h>

#include "base/macros.h"
#include "launch/bind.h"
#include "launch/export.h"

static void warn(const struct crew *crew, const char *text)
{
    if (crew->may_print && *text)
        fprintf(stderr, "distspawn: %s\n", text);
}

int crew_plan(struct crew *crew)
{
    const struct arguments *arguments = crew->arguments;
    struct local_request request = {&arguments->words, arguments->workers, .gpus = arguments->gpus};
    int rc = site_find(&crew->site, arguments, &process_env);

    crew->fleet = (struct fleet){.locks = {{-1, -1}}};
    if (rc < 0)
        return rc;
    rc = local_plan_make(&crew->local, &request);
    if (rc == 0 && *arguments->words.iface &&
        network_select(&crew->network, arguments->words.iface) < 0)
        rc = error_set(ENODEV, "%s: %s", crew->local.node, error_text());
    if (rc == 0)
        warn(crew, crew->local.plan.warning);
    crew->plan_result = rc;
    return crew->site.node_count > 1 ? 0 : rc;
}

int crew_meet(struct crew *crew)
{
    const struct options *words = &crew->arguments->words;
    struct offer offer = {&crew->site, crew->arguments, crew->local.task_count,
                          *words->addr ? "" : crew->network.address};

    if (crew->plan_result < 0)
        offer.workers = crew->plan_result;

    int rc = fleet_meet(&crew->fleet, &offer);
    if (rc == 0 && !*words->iface && crew->site.node_count > 1) {
        const char *hosts[] = {crew->site.host, crew->fleet.neighbour};

        network_repair(&crew->network, hosts, LENGTH(hosts));
    }
    return rc;
}

void crew_clear(struct crew *crew)
{
    fleet_leave(&crew->fleet);
    local_plan_clear(&crew->local);
}

int crew_become_worker(const struct crew *crew, int id, const struct env *env)
{
    const struct orders *orders = &crew->fleet.orders;
    const struct placement *task = &crew->local.plan.tasks[id];
    struct launch launch = {
        .options = &crew->arguments->words,
        .launcher = "run",
        .node = crew->local.node,
        .rank = orders->first_rank + id,
        .size = orders->size,
        .local_id = id,
        .local_size = crew->local.task_count,
        .node_rank = orders->node_rank,
        .node_count = crew->site.node_count,
        .master = *orders->master ? orders->master : crew->site.host,
        .secret = orders->secret,
        .ports = orders->ports,
        .network = &crew->network,
        .placement = task,
        .visible = &crew->local.holdings[id].visible,
    };

    if (bind_apply(&task->cpus, &task->numa, task->mem) < 0) {
        if (launch.options->bind == BIND_STRICT)
            return error_set(EINVAL, "bind=strict: %s", error_text());
        warn(crew, id == 0 ? error_text() : "");
    }
    if (crew->may_print && launch.options->verbose)
        export_describe(&launch);
    return export_task(&launch, env);
}
