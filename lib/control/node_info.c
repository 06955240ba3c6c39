#include "control/node_info.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "control/hostlist.h"
#include "launch/job.h"
#include "net/network.h"
#include "net/port.h"

#define LOOPBACK "127.0.0.1"

static int number(const struct env *env, const char *name)
{
    int value = 0;

    text_to_int(env->get(env, name), 0, INT_MAX, &value);
    return value;
}

static bool take_from_plugin(struct node_info *node_info, const struct env *env, const char *step)
{
    const char *launcher = env->get(env, "DISTSPAWN_LAUNCHER"),
               *host = env->get(env, "MASTER_ADDR");

    if (!launcher || !text_starts_with(launcher, "srun:") || !host ||
        strcmp(launcher + strlen("srun:"), step) != 0)
        return false;
    text_copy(node_info->host, sizeof node_info->host, host);
    node_info->is_host = number(env, "RANK") == 0;
    node_info->master_port = number(env, "MASTER_PORT");
    node_info->ports[node_info->port_count++] = number(env, "DISTSPAWN_PORT");
    return true;
}

/* A batch script, and so its srun, runs on the job's first node. */
static bool is_srun_on(const char *node, const struct env *env)
{
    const char *kind = env->get(env, "ENVIRONMENT"), *list = env->get(env, "SLURM_JOB_NODELIST");
    char first[HOST_MAX];

    return kind && strcmp(kind, "BATCH") == 0 && list && hostlist_first(first, list) &&
           strcmp(first, node) == 0;
}

/* Where nodes do not know each other's names, the one address that Slurm gives away is srun's. */
static int replace_unknown_name(struct node_info *node_info, const char *list,
                                const struct env *env)
{
    const char *srun = env->get(env, "SLURM_LAUNCH_NODE_IPADDR");
    char last[HOST_MAX];

    /* The host may know its own name when the others do not, and would wait for them in vain. */
    if (network_knows_name(node_info->host) &&
        (!node_info->is_host || !hostlist_last(last, list) || network_knows_name(last)))
        return 0;
    if (node_info->node_count > 1 && !(srun && is_srun_on(node_info->host, env)))
        return error_set(ENXIO,
                         "the nodes' names do not resolve; start the job with sbatch, or give "
                         "%s's address with -o addr=",
                         node_info->host);
    text_copy(node_info->host, sizeof node_info->host, node_info->node_count > 1 ? srun : LOOPBACK);
    return 0;
}

static int take_from_slurm(struct node_info *node_info, const struct arguments *arguments,
                           const struct env *env)
{
    const char *list = env->get(env, "SLURM_STEP_NODELIST"),
               *node = env->get(env, "SLURMD_NODENAME");
    int job = number(env, "SLURM_JOB_ID"), step_id = number(env, "SLURM_STEP_ID");
    char step[32];

    node_info->from_slurm = true;
    node_info->node_count = number(env, "SLURM_STEP_NUM_NODES");
    node_info->node_rank = number(env, "SLURM_NODEID");
    node_info->seed = ports_seed(job, step_id);
    if (number(env, "SLURM_STEP_NUM_TASKS") != node_info->node_count)
        return error_set(EINVAL, "srun has started several launchers on a node; use srun "
                                 "--ntasks-per-node=1, or --nnodes 1 for separate jobs");
    text_format(step, sizeof step, "%d.%d", job, step_id);
    if (take_from_plugin(node_info, env, step))
        return 0;
    if (!list || !node || !hostlist_first(node_info->host, list) ||
        node_info->node_count > NODES_MAX)
        return error_set(EINVAL, "Slurm's list of nodes is missing or garbled; give --nnodes, "
                                 "--node-rank and --master");
    node_info->is_host = strcmp(node_info->host, node) == 0;
    for (; node_info->port_count < JOIN_PORTS_MAX; node_info->port_count++)
        node_info->ports[node_info->port_count] =
            ports_agree(&arguments->words.ports, node_info->seed, node_info->port_count);
    /* No secret, but it keeps other steps out. */
    if (!*node_info->secret)
        text_format(node_info->secret, sizeof node_info->secret, "%s:%d", step,
                    number(env, "SLURM_JOB_UID"));
    if (arguments->master.port || *arguments->words.addr)
        return 0;
    return replace_unknown_name(node_info, list, env);
}

int node_info_find(struct node_info *node_info, const struct arguments *arguments,
                   const struct env *env)
{
    const char *secret = env->get(env, "DISTSPAWN_SECRET"),
               *outer = env->get(env, "DISTSPAWN_LAUNCHER");
    bool is_worker = (outer && strcmp(outer, "run") == 0) || env->get(env, "TORCHELASTIC_RUN_ID");
    struct handshake handshake;
    int rc = handshake_init(&handshake, "", secret);

    *node_info =
        (struct node_info){.node_count = 1, .is_host = true, .host = LOOPBACK, .seed = getpid()};
    text_copy(node_info->secret, sizeof node_info->secret, handshake.secret);
    if (arguments->node_count > 1) {
        node_info->node_count = arguments->node_count;
        node_info->node_rank = arguments->node_rank;
        node_info->is_host = node_info->node_rank == 0;
    } else if (rc == 0 && arguments->node_count == 0 && !is_worker && slurm_is_task(env)) {
        rc = take_from_slurm(node_info, arguments, env);
    }
    if (arguments->master.port) {
        text_copy(node_info->host, sizeof node_info->host, arguments->master.host);
        node_info->master_port = arguments->master.port;
        node_info->port_count = 1;
        node_info->ports[0] = arguments->master.port + 1;
    } else if (*arguments->words.addr) {
        text_copy(node_info->host, sizeof node_info->host, arguments->words.addr);
    }
    return rc;
}
