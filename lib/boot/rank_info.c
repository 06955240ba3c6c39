#include "boot/rank_info.h"

#include <errno.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

static const char *get(const struct env *env, const char *name)
{
    const char *value = env->get(env, name);

    return value && *value ? value : NULL;
}

static int require(const struct env *env, const char *name, int low, int high, int *value)
{
    const char *text = get(env, name);

    if (!text)
        return error_set(EINVAL, "%s is not set, though other variables of a launcher are", name);
    if (!text_to_int(text, low, high, value))
        return error_set(EINVAL, "%s is '%.40s', not a number from %d to %d", name, text, low,
                         high);
    return 0;
}

static int optional(const struct env *env, const char *name, int otherwise)
{
    text_to_int(get(env, name), 0, RANKS_MAX, &otherwise);
    return otherwise;
}

/* Whether a value of the form <prefix>JOB.STEP was inherited from an enclosing step. */
static bool is_of_other_step(const struct env *env, const char *value, const char *prefix)
{
    const char *job = get(env, "SLURM_JOB_ID"), *step = get(env, "SLURM_STEP_ID");
    char own[96];

    if (!value || !text_starts_with(value, prefix) || !job || !step)
        return false;
    text_format(own, sizeof own, "%s%s.%s", prefix, job, step);
    return strcmp(value, own) != 0;
}

static int read_slurm(struct rank_info *info, const struct env *env)
{
    int rc = require(env, "SLURM_STEP_NUM_TASKS", 1, RANKS_MAX, &info->size);

    if (rc == 0)
        rc = require(env, "SLURM_PROCID", 0, info->size - 1, &info->rank);
    if (rc == 0)
        rc = require(env, "SLURM_LOCALID", 0, info->size - 1, &info->local_id);
    info->node_index = optional(env, "SLURM_NODEID", -1);
    return rc;
}

static int read_ranks(struct rank_info *info, const struct env *env)
{
    int rc = require(env, "WORLD_SIZE", 1, RANKS_MAX, &info->size);

    if (rc == 0)
        rc = require(env, "RANK", 0, info->size - 1, &info->rank);
    /* Our launchers set LOCAL_RANK to a GPU ordinal, which several tasks may share. */
    if (rc == 0 && info->size > 1)
        rc = require(env, info->from_our_launcher ? "DISTSPAWN_LOCAL_ID" : "LOCAL_RANK", 0,
                     info->size - 1, &info->local_id);
    info->local_size = optional(env, "LOCAL_WORLD_SIZE", 0);
    info->node_index = optional(env, "GROUP_RANK", -1);
    return rc;
}

static int read_master(struct rank_info *info, const struct env *env)
{
    struct endpoint *endpoint = &info->settings.endpoint;
    const char *host = get(env, "MASTER_ADDR");

    info->settings.rendezvous = RENDEZVOUS_TCP;
    if (!host || !text_copy(endpoint->host, sizeof endpoint->host, host))
        return error_set(EINVAL,
                         "MASTER_ADDR is not set to a host, though RANK and WORLD_SIZE are");
    /* If torchrun runs inside one of our tasks, DISTSPAWN_PORT belongs to the outer job. */
    if (get(env, "DISTSPAWN_PORT") && (info->from_our_launcher || !get(env, "DISTSPAWN_LAUNCHER")))
        return require(env, "DISTSPAWN_PORT", 1, 65535, &endpoint->port);

    int rc = require(env, "MASTER_PORT", 1, 65534, &endpoint->port);
    endpoint->port++; /* MASTER_PORT itself is the application's */
    return rc;
}

static int choose_without_pmix(struct rank_info *info, const struct env *env, bool has_ranks)
{
    bool is_chosen = info->settings.rendezvous != RENDEZVOUS_AUTO;
    int rc = 0;

    if (has_ranks)
        rc = read_ranks(info, env);
    else if (slurm_is_task(env))
        rc = read_slurm(info, env);
    if (rc < 0)
        return rc;
    if (info->size == 1)
        info->settings.rendezvous = RENDEZVOUS_NONE;
    if (info->size == 1 || is_chosen)
        return 0;
    if (!has_ranks)
        return error_set(EINVAL,
                         "this is one of %d tasks of a bare srun, which cannot find each other; "
                         "use srun --distspawn, or srun --mpi=pmix",
                         info->size);
    return read_master(info, env);
}

int rank_info_find(struct rank_info *info, const struct settings *settings, const struct env *env)
{
    const char *launcher = get(env, "DISTSPAWN_LAUNCHER"), *nspace = get(env, "PMIX_NAMESPACE");
    bool torchrun = torchrun_placed_rank(env);
    bool stale = !torchrun && is_of_other_step(env, launcher, "srun:");
    bool has_ranks =
        !stale && (get(env, "RANK") || get(env, "WORLD_SIZE") || get(env, "LOCAL_RANK"));
    bool has_pmix = nspace && !is_of_other_step(env, nspace, "slurm.pmix.");
    /* PMIx knows nothing of a launcher's workers, only of the task that started them. */
    bool is_worker = torchrun || (launcher && strcmp(launcher, "run") == 0);

    *info = (struct rank_info){
        .settings = *settings,
        .size = 1,
        .node_index = -1,
        .from_our_launcher = launcher && !torchrun && !stale,
        .secret = get(env, "DISTSPAWN_SECRET"),
    };
    if (settings->rendezvous == RENDEZVOUS_PMIX && (!has_pmix || is_worker))
        return error_set(EINVAL, "rendezvous=pmix needs a process that PMIx started; use srun "
                                 "--mpi=pmix");
    if (!has_pmix || is_worker ||
        (settings->rendezvous != RENDEZVOUS_AUTO && settings->rendezvous != RENDEZVOUS_PMIX))
        return choose_without_pmix(info, env, has_ranks);

    info->settings.rendezvous = RENDEZVOUS_PMIX;
    info->slurm_pmix = text_starts_with(nspace, "slurm.pmix.");
    info->from_our_launcher &= info->slurm_pmix;
    return slurm_is_task(env) ? read_slurm(info, env) : 0;
}
