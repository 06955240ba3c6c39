#include "spawn/site.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "boot/place.h"
#include "launch/network.h"
#include "launch/port.h"
#include "spawn/hostlist.h"

#define LOOPBACK "127.0.0.1"

static int number(const struct env *env, const char *name)
{
    int value = 0;

    text_to_int(env->get(env, name), 0, INT_MAX, &value);
    return value;
}

static bool take_from_plugin(struct site *site, const struct env *env, const char *step)
{
    const char *launcher = env->get(env, "DISTSPAWN_LAUNCHER"),
               *host = env->get(env, "MASTER_ADDR");

    if (!launcher || !text_starts_with(launcher, "srun:") || !host ||
        strcmp(launcher + strlen("srun:"), step) != 0)
        return false;
    text_copy(site->host, sizeof site->host, host);
    site->is_host = number(env, "RANK") == 0;
    site->master_port = number(env, "MASTER_PORT");
    site->ports[site->port_count++] = number(env, "DISTSPAWN_PORT");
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
static int replace_unknown_name(struct site *site, const char *list, const struct env *env)
{
    const char *srun = env->get(env, "SLURM_LAUNCH_NODE_IPADDR");
    char last[HOST_MAX];

    /* The host may know its own name when the others do not, and would wait for them in vain. */
    if (network_knows_name(site->host) &&
        (!site->is_host || !hostlist_last(last, list) || network_knows_name(last)))
        return 0;
    if (site->node_count > 1 && !(srun && is_srun_on(site->host, env)))
        return error_set(ENXIO,
                         "the nodes' names do not resolve; start the job with sbatch, or give "
                         "%s's address with -o addr=",
                         site->host);
    text_copy(site->host, sizeof site->host, site->node_count > 1 ? srun : LOOPBACK);
    return 0;
}

static int take_from_slurm(struct site *site, const struct arguments *arguments,
                           const struct env *env)
{
    const char *list = env->get(env, "SLURM_STEP_NODELIST"),
               *node = env->get(env, "SLURMD_NODENAME");
    int job = number(env, "SLURM_JOB_ID"), step_id = number(env, "SLURM_STEP_ID");
    char step[32];

    site->from_slurm = true;
    site->node_count = number(env, "SLURM_STEP_NUM_NODES");
    site->node_rank = number(env, "SLURM_NODEID");
    site->seed = ports_seed(job, step_id);
    if (number(env, "SLURM_STEP_NUM_TASKS") != site->node_count)
        return error_set(EINVAL, "srun has started several launchers on a node; use srun "
                                 "--ntasks-per-node=1, or --nnodes 1 for separate jobs");
    text_format(step, sizeof step, "%d.%d", job, step_id);
    if (take_from_plugin(site, env, step))
        return 0;
    if (!list || !node || !hostlist_first(site->host, list) || site->node_count > NODES_MAX)
        return error_set(EINVAL, "Slurm's list of nodes is missing or garbled; give --nnodes, "
                                 "--node-rank and --master");
    site->is_host = strcmp(site->host, node) == 0;
    for (; site->port_count < MEETING_PORTS_MAX; site->port_count++)
        site->ports[site->port_count] =
            ports_agree(&arguments->words, site->seed, site->port_count);
    /* No secret, but it keeps other steps out. */
    if (!*site->secret)
        text_format(site->secret, sizeof site->secret, "%s:%d", step, number(env, "SLURM_JOB_UID"));
    if (arguments->master.port || *arguments->words.addr)
        return 0;
    return replace_unknown_name(site, list, env);
}

int site_find(struct site *site, const struct arguments *arguments, const struct env *env)
{
    const char *secret = env->get(env, "DISTSPAWN_SECRET"),
               *outer = env->get(env, "DISTSPAWN_LAUNCHER");
    bool is_worker = (outer && strcmp(outer, "run") == 0) || env->get(env, "TORCHELASTIC_RUN_ID");
    struct pass pass;
    int rc = pass_init(&pass, "", secret);

    *site = (struct site){.node_count = 1, .is_host = true, .host = LOOPBACK, .seed = getpid()};
    text_copy(site->secret, sizeof site->secret, pass.secret);
    if (arguments->node_count > 1) {
        site->node_count = arguments->node_count;
        site->node_rank = arguments->node_rank;
        site->is_host = site->node_rank == 0;
    } else if (rc == 0 && arguments->node_count == 0 && !is_worker && slurm_is_task(env)) {
        rc = take_from_slurm(site, arguments, env);
    }
    if (arguments->master.port) {
        text_copy(site->host, sizeof site->host, arguments->master.host);
        site->master_port = arguments->master.port;
        site->port_count = 1;
        site->ports[0] = arguments->master.port + 1;
    } else if (*arguments->words.addr) {
        text_copy(site->host, sizeof site->host, arguments->words.addr);
    }
    return rc;
}
