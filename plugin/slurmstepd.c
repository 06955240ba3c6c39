#include "slurmstepd.h"

#include <errno.h>
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "common/srun_vars.h"
#include "common/step_env.h"
#include "control/exit_status.h"

static struct step step = {.locks = {{-1, -1}}};
static bool active;

struct step *slurmstepd_step(void)
{
    return active ? &step : NULL;
}

static int read_options(const struct env *env, int count, char *const site_words[])
{
    const char *words = env->get(env, SRUN_VAR_WORDS);

    if (!words)
        return error_set(EINVAL, "--distspawn was asked for, but srun has not loaded the plugin; "
                                 "list it in plugstack.conf on srun's host too");

    int site_rc = options_add_site(&step.options, count, site_words);
    int rc = options_add(&step.options, words);
    return rc < 0 ? rc : site_rc;
}

/* Done here because a container plugin may hide the host's /sys and /proc from the tasks. */
static int discover_node(const struct env *env)
{
    int rc = visible_read(&step.visible, env);

    if (rc == 0 && step.visible.count > 0)
        driver_list_gpus(&step.driver);
    if (rc < 0 || *step.options.topology)
        return rc;
    return machine_discover(&step.machine, step.visible.count > 0 ? &step.driver : NULL);
}

static int prepare(spank_t spank, const struct env *env)
{
    const char *origin = env->get(env, SRUN_VAR_CPU_BIND);
    const char *binding = env->get(env, "SLURM_CPU_BIND_TYPE");
    uint32_t tasks = 0;

    /* Here SLURM_CPU_BIND_TYPE is still as srun set it: empty after only --cpu-bind=verbose. */
    step.cpus_chosen = origin && strcmp(origin, "chosen") == 0 && binding && *binding;
    spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &tasks);
    if (tasks < 1 || tasks > LOCAL_TASKS_MAX)
        return error_set(E2BIG, "a node has %u tasks; the limit is %d", tasks, LOCAL_TASKS_MAX);

    int rc = shared_plan_create(&step.shared_plan, (int)tasks);
    if (rc == 0)
        rc = port_locks_open(&step.locks);
    return rc < 0 ? rc : discover_node(env);
}

void slurmstepd_prepare(spank_t spank, int count, char *const site_words[])
{
    struct env env = step_env(spank);

    if (!step_identify(&step.id, spank))
        return;

    int rc = read_options(&env, count, site_words);
    active = !step.options.off;
    if (!active)
        srun_vars_clear(&env);
    else if (rc < 0 || prepare(spank, &env) < 0)
        text_copy(step.error, sizeof step.error, error_text());
}

/*
 * The address comes from the user's environment, so root must not connect to it. A child does, as
 * the user.
 */
static bool send_as_user(spank_t spank, const struct channel_message *message)
{
    uid_t uid;
    gid_t gid;
    int status = -1;

    if (spank_get_item(spank, S_JOB_UID, &uid) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_GID, &gid) != ESPANK_SUCCESS)
        return false;

    pid_t child = fork();
    if (child == 0) {
        struct env env = step_env(spank);
        struct channel channel;

        if (getuid() != uid && (setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 ||
                                setresuid(uid, uid, uid) < 0))
            _exit(1);
        channel_find(&channel, &env);
        _exit(channel_send(&channel, message, NULL) < 0);
    }
    while (child > 0 && waitpid(child, &status, WUNTRACED) < 0 && errno == EINTR)
        continue;
    /* The user can stop the child, and must not be able to block slurmstepd that way. */
    if (child > 0 && WIFSTOPPED(status)) {
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    return status == 0;
}

static void describe_exit(struct channel_message *message, spank_t spank, int status)
{
    struct env env = step_env(spank);
    const char *node = env.get(&env, "SLURMD_NODENAME");

    /*
     * Slurm has just set SLURM_PROCID for this task. SPANK's own task id counts only within one
     * component of a heterogeneous step.
     */
    text_to_int(env.get(&env, "SLURM_PROCID"), 0, INT_MAX, &message->rank);
    message->exit_code = exit_describe(message->text, message->rank, node ? node : "?", status);
    text_append(message->text, sizeof message->text, "; ending the step");
}

void slurmstepd_task_exited(spank_t spank)
{
    struct channel_message message = {.kind = MESSAGE_EXIT};
    int status = 0;

    /*
     * Release the ports now: the next step can start as soon as srun learns of the last exit, well
     * before slurmstepd ends.
     */
    if (++step.exited == step.shared_plan.task_count)
        port_locks_close(&step.locks);

    bool never_started = !step.shared_plan.header || shared_plan_abandon(&step.shared_plan);
    spank_get_item(spank, S_TASK_EXIT_STATUS, &status);
    if (status == 0 || step.reported || (step.options.keep_going && !never_started))
        return;
    step.reported = true;
    describe_exit(&message, spank, status);
    if (send_as_user(spank, &message))
        return;
    /*
     * Without srun we cannot tell which failure was first. TERM and KILL are not logged, as they
     * may come from another node ending the step.
     */
    if (!WIFSIGNALED(status) || (WTERMSIG(status) != SIGTERM && WTERMSIG(status) != SIGKILL))
        slurm_spank_log("distspawn: %s", message.text);
    slurmctld_signal_step(step.id, SIGNAL_TERM_THEN_KILL);
}

void slurmstepd_finish(void)
{
    shared_plan_destroy(&step.shared_plan);
    port_locks_close(&step.locks);
    free(step.machine);
    step.machine = NULL;
    active = false;
}
