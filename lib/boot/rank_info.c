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

/* Whether a value that names a step, after the prefix, is from an enclosing one. */
static bool is_of_other_step(const struct env *env, const char *value, const char *prefix)
{
    const char *job = get(env, "SLURM_JOB_ID"), *step = get(env, "SLURM_STEP_ID");
    char own[96];

    if (!value || !text_starts_with(value, prefix) || !job || !step)
        return false;
    text_format(own, sizeof own, "%s%s.%s", prefix, job, step);
    return strcmp(value, own) != 0;
}

static int read_slurm(struct rank_info *rank_info, const struct env *env)
{
    int rc = require(env, "SLURM_STEP_NUM_TASKS", 1, RANKS_MAX, &rank_info->size);

    if (rc == 0)
        rc = require(env, "SLURM_PROCID", 0, rank_info->size - 1, &rank_info->rank);
    if (rc == 0)
        rc = require(env, "SLURM_LOCALID", 0, rank_info->size - 1, &rank_info->local_id);
    rank_info->node_index = optional(env, "SLURM_NODEID", -1);
    return rc;
}

static int read_ranks(struct rank_info *rank_info, const struct env *env)
{
    int rc = require(env, "WORLD_SIZE", 1, RANKS_MAX, &rank_info->size);

    if (rc == 0)
        rc = require(env, "RANK", 0, rank_info->size - 1, &rank_info->rank);
    /* Our LOCAL_RANK is a device ordinal, which several tasks may have. */
    if (rc == 0 && rank_info->size > 1)
        rc = require(env, rank_info->from_our_launcher ? "DISTSPAWN_LOCAL_ID" : "LOCAL_RANK", 0,
                     rank_info->size - 1, &rank_info->local_id);
    rank_info->local_size = optional(env, "LOCAL_WORLD_SIZE", 0);
    rank_info->node_index = optional(env, "GROUP_RANK", -1);
    return rc;
}

static int read_master(struct rank_info *rank_info, const struct env *env)
{
    struct endpoint *endpoint = &rank_info->settings.endpoint;
    const char *host = get(env, "MASTER_ADDR");

    rank_info->settings.rendezvous = RENDEZVOUS_TCP;
    if (!host || !text_copy(endpoint->host, sizeof endpoint->host, host))
        return error_set(EINVAL,
                         "MASTER_ADDR is not set to a host, though RANK and WORLD_SIZE are");
    /* Where torchrun runs inside one of our tasks, the port was meant for that task's job. */
    if (get(env, "DISTSPAWN_PORT") &&
        (rank_info->from_our_launcher || !get(env, "DISTSPAWN_LAUNCHER")))
        return require(env, "DISTSPAWN_PORT", 1, 65535, &endpoint->port);

    int rc = require(env, "MASTER_PORT", 1, 65534, &endpoint->port);
    endpoint->port++; /* MASTER_PORT itself is the application's */
    return rc;
}

static int choose_without_pmix(struct rank_info *rank_info, const struct env *env, bool has_ranks)
{
    bool is_chosen = rank_info->settings.rendezvous != RENDEZVOUS_AUTO;
    int rc = 0;

    if (has_ranks)
        rc = read_ranks(rank_info, env);
    else if (slurm_is_task(env))
        rc = read_slurm(rank_info, env);
    if (rc < 0)
        return rc;
    if (rank_info->size == 1)
        rank_info->settings.rendezvous = RENDEZVOUS_NONE;
    if (rank_info->size == 1 || is_chosen)
        return 0;
    if (!has_ranks)
        return error_set(EINVAL,
                         "this is one of %d tasks of a bare srun, which cannot find each other; "
                         "use srun --distspawn, or srun --mpi=pmix",
                         rank_info->size);
    return read_master(rank_info, env);
}

int rank_info_find(struct rank_info *rank_info, const struct settings *settings,
                   const struct env *env)
{
    const char *launcher = get(env, "DISTSPAWN_LAUNCHER"), *space = get(env, "PMIX_NAMESPACE");
    bool torchrun = get(env, "TORCHELASTIC_RUN_ID"); /* our launchers remove an outer one's */
    bool stale = !torchrun && is_of_other_step(env, launcher, "srun:");
    bool has_ranks =
        !stale && (get(env, "RANK") || get(env, "WORLD_SIZE") || get(env, "LOCAL_RANK"));
    bool has_pmix = space && !is_of_other_step(env, space, "slurm.pmix.");
    /* PMIx then knows only the task that started these workers. */
    bool is_worker = torchrun || (launcher && strcmp(launcher, "run") == 0);

    *rank_info = (struct rank_info){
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
        return choose_without_pmix(rank_info, env, has_ranks);

    rank_info->settings.rendezvous = RENDEZVOUS_PMIX;
    rank_info->slurm_pmix = text_starts_with(space, "slurm.pmix.");
    rank_info->from_our_launcher &= rank_info->slurm_pmix;
    return slurm_is_task(env) ? read_slurm(rank_info, env) : 0;
}
