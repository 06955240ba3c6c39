/*
 * Finds the step's master address and ports, and the network interface for this node's tasks. The
 * master comes from srun's variable, or else by asking srun. Rank 0 reserves the ports if srun
 * could not. Runs in each node's first task (remote context, task_init), as the user.
 */
#include "task_leader.h"

#include <errno.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"
#include "common/srun_vars.h"

/* Rank 0's node may still be running its prolog or fetching a container. */
#define MASTER_SECONDS 900
#define ASK_ATTEMPTS 3

static int ask_srun(const struct task *task, const char *address, struct channel_answer *answer)
{
    struct channel_message message = {.kind = MESSAGE_ASK_MASTER, .rank = task->rank};
    double deadline = clock_now() + MASTER_SECONDS, pause = 0.002;
    int failures = 0;

    text_copy(message.step, sizeof message.step, task->name);
    text_copy(message.node, sizeof message.node, task->node);
    text_copy(message.text, sizeof message.text, address);
    while (clock_now() < deadline) {
        int rc = channel_send(&task->channel, &message, answer);

        if (rc == 0 && *answer->master)
            return 0;
        if (rc < 0 && ++failures == ASK_ATTEMPTS)
            return error_set(-rc,
                             "%s cannot reach srun at %s port %s, as iface= and heterogeneous "
                             "steps must; run srun from sbatch, or have SrunPortRange opened",
                             task->node, task_variable(task, "SLURM_LAUNCH_NODE_IPADDR"),
                             task_variable(task, SRUN_VAR_CHANNEL));
        clock_sleep(pause);
        pause = MIN(pause * 2, 0.5);
    }
    return error_set(ETIMEDOUT, "rank 0 did not start within %d s", MASTER_SECONDS);
}

static int reserve_ports(const struct task *task, struct master *master)
{
    struct step *step = task->step;
    struct port_locks *locks = &step->locks;

    /* No other node relies on srun's choice, so choose again here, where ports can be reserved. */
    if (task->node_count == 1)
        return ports_reserve(master->ports, &step->options.ports,
                             ports_seed(step->id.job, step->id.step), locks, task->node);
    for (int which = 0; which < PORT_COUNT; which++)
        if (port_reserve(locks, which, master->ports[which]) < 0)
            return error_set(EADDRINUSE,
                             "port %d is in use on %s; try again, or choose another with "
                             "--distspawn=port=N or ports=LO-HI",
                             master->ports[which], task->node);
    return 0;
}

static int find_master(const struct task *task, struct master *master, const char *own_address)
{
    const struct options *options = &task->step->options;
    bool by_interface = *own_address && !*options->addr;
    struct channel_answer answer;
    int rc = 0;

    text_copy(answer.master, sizeof answer.master, task_variable(task, SRUN_VAR_MASTER));
    text_copy(answer.log_folder, PATH_MAX, task_variable(task, SRUN_VAR_LOG_FOLDER));
    if (!*answer.master || (by_interface && task->node_count > 1))
        rc = ask_srun(task, own_address, &answer);
    if (rc < 0 || (rc = master_parse(master, answer.master)) < 0)
        return rc;
    text_copy(task->step->shared_plan.header->log_folder, PATH_MAX, answer.log_folder);
    if (*options->addr)
        text_copy(master->host, sizeof master->host, options->addr);
    else if (by_interface && task->rank == 0)
        text_copy(master->host, sizeof master->host, own_address);
    return task->rank == 0 && !master->reserved ? reserve_ports(task, master) : 0;
}

int leader_prepare_network(const struct task *task)
{
    struct shared_header *header = task->step->shared_plan.header;
    const char *iface = task->step->options.iface;

    if (*iface && network_select(&header->network, iface) < 0)
        return error_set(ENODEV, "%s: %s", task->node, error_text());

    int rc = find_master(task, &header->master, header->network.address);
    if (rc == 0 && !*iface && task->node_count > 1) {
        const char *hosts[] = {header->master.host, header->master.neighbour,
                               task_variable(task, "SLURM_LAUNCH_NODE_IPADDR")};

        network_choose_gloo_iface(&header->network, hosts, LENGTH(hosts));
    }
    return rc;
}
