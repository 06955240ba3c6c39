#include "slurmstepd.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "common/slurm_conf.h"
#include "common/srun_vars.h"
#include "common/step_env.h"
#include "common/supervisor_setup.h"
#include "launch/job.h"

static struct step step = {
    .locks = {{-1, -1}}, .supervisor = -1, .endings = {-1, -1}, .cgroup = -1};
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

/* It is installed beside the plugin. A container plugin may hide both from the tasks. */
static int open_supervisor(void)
{
    char plugin[PATH_MAX], path[PATH_MAX];
    Dl_info info;

    if (!dladdr(&step, &info) || !realpath(info.dli_fname, plugin))
        return error_errno("cannot find the plugin's folder");
    *strrchr(plugin, '/') = '\0';
    text_format(path, sizeof path, "%s/" SUPERVISOR_NAME, plugin);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, step.endings) < 0 ||
        (step.supervisor = open(path, O_PATH | O_CLOEXEC)) < 0)
        return error_errno("cannot open %s", path);
    step.signals_only_tasks = slurm_conf_signals_only_tasks();
    return 0;
}

struct oom_source slurmstepd_open_oom_source(int local_id)
{
    char v2_path[32];

    text_format(v2_path, sizeof v2_path, "../user/task_%d", local_id);

    struct oom_source source = oom_source_open(step.cgroup, v2_path);
    /* Under cgroup v1, slurmstepd is in the step's own folder. */
    return source.fd >= 0 ? source : oom_source_open(step.cgroup, strrchr(v2_path, '/') + 1);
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

    step.cgroup = oom_open_cgroup();
    if (!step.options.no_supervise && open_supervisor() < 0)
        text_copy(step.supervisor_error, sizeof step.supervisor_error, error_text());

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

static void describe_exit(struct channel_message *message, spank_t spank)
{
    struct env env = step_env(spank);
    const char *node = env.get(&env, "SLURMD_NODENAME");
    int local_id = 0;

    /*
     * Slurm has just set these for this task. SPANK's own numbers count only within one component
     * of a heterogeneous step.
     */
    text_to_int(env.get(&env, "SLURM_PROCID"), 0, INT_MAX, &message->rank);
    text_to_int(env.get(&env, "SLURM_STEP_NUM_TASKS"), 0, RANKS_MAX, &message->size);
    text_copy(message->node, sizeof message->node, node ? node : "?");
    spank_get_item(spank, S_TASK_ID, &local_id);

    struct oom_source oom = slurmstepd_open_oom_source(local_id);
    message->is_oom = oom_count_kills(oom.fd) > 0;
    message->memory_limit_mib = oom.limit_mib;
    fd_close(&oom.fd);
}

static void log_exit(const struct channel_message *message)
{
    struct verdict verdict = {.cause = CAUSE_FAILED,
                              .rank = message->rank,
                              .exit = {.status = message->status,
                                       .is_oom = message->is_oom,
                                       .memory_limit_mib = message->memory_limit_mib}};
    char headline[ERROR_MAX];

    text_copy(verdict.node, sizeof verdict.node, message->node);
    verdict_headline(&verdict, true, headline);
    slurm_spank_log("distspawn: %s; ending the step", headline);
}

void slurmstepd_task_exited(spank_t spank)
{
    struct channel_message message = {.kind = MESSAGE_EXIT};
    char ending = 0;

    /*
     * Release the ports now: the next step can start as soon as srun learns of the last exit, well
     * before slurmstepd ends.
     */
    if (++step.exited == step.shared_plan.task_count)
        port_locks_close(&step.locks);

    bool never_started = !step.shared_plan.header || shared_plan_abandon(&step.shared_plan);
    spank_get_item(spank, S_TASK_EXIT_STATUS, &message.status);
    if (message.status == 0 || step.reported || (step.options.keep_going && !never_started))
        return;
    if (step.supervisor >= 0 && !never_started &&
        recv(step.endings[0], &ending, 1, MSG_DONTWAIT) != 1 && WIFSIGNALED(message.status))
        message.kind = MESSAGE_LOST;
    if (ending == TASK_HANDLED)
        return;
    step.reported = true;
    describe_exit(&message, spank);
    if (send_as_user(spank, &message))
        return;
    /*
     * Without srun we cannot tell which failure was first. TERM and KILL are not logged, as they
     * may come from another node ending the step.
     */
    int signal = WIFSIGNALED(message.status) ? WTERMSIG(message.status) : 0;
    if (message.is_oom || (signal != SIGTERM && signal != SIGKILL))
        log_exit(&message);
    slurmctld_signal_step(step.id, SIGNAL_TERM_THEN_KILL);
}

void slurmstepd_finish(void)
{
    shared_plan_destroy(&step.shared_plan);
    port_locks_close(&step.locks);
    fd_close(&step.supervisor);
    fd_close(&step.endings[0]);
    fd_close(&step.endings[1]);
    fd_close(&step.cgroup);
    free(step.machine);
    step.machine = NULL;
    active = false;
}
