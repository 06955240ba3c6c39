#include "control/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"
#include "control/descendants.h"
#include "control/exit_status.h"

#define SIGNAL_PARENT_DIED SIGRTMIN
/* From TERM to KILL. After a signal from outside, a worker may be writing its last checkpoint. */
#define GRACE_SECONDS 5
#define SIGNALLED_GRACE_SECONDS 30

/* In memory that is shared with the worker. */
struct worker {
    pid_t pid;
    char failure[ERROR_MAX];
};

struct supervisor {
    struct worker_group *group;
    const sigset_t *worker_mask;
    struct worker *workers;
    int running;
    bool has_children; /* workers, or what they left behind */
    int signals;       /* a signalfd */
    double grace, kill_time;
    struct outcome outcome;
};

void supervisor_signals(sigset_t *signals)
{
    static const int forwarded[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGURG};

    sigemptyset(signals);
    for (int i = 0; i < LENGTH(forwarded); i++)
        sigaddset(signals, forwarded[i]);
}

static void signal_on_parent_death(pid_t parent, int signal)
{
    prctl(PR_SET_PDEATHSIG, signal);
    if (getppid() != parent)
        _exit(1);
}

/* A command that cannot be run gets the codes that a shell would give. */
static int exit_code_of(int rc)
{
    if (rc == -ENOENT)
        return 127;
    if (rc == -EACCES || rc == -ENOEXEC)
        return 126;
    return rc < 0 ? 1 : MIN(rc, 255);
}

static _Noreturn void run_worker(struct supervisor *supervisor, int id)
{
    struct worker_group *group = supervisor->group;
    int rc = worker_group_become_worker(group, id, &process_env);

    close(supervisor->signals);
    /* Close the inherited links, or other nodes would not notice the supervisor's death. */
    coordinator_leave(&group->coordinator);
    sigprocmask(SIG_SETMASK, supervisor->worker_mask, NULL);
    if (rc == 0)
        rc = group->work(group);
    if (rc < 0)
        text_copy(supervisor->workers[id].failure, ERROR_MAX, error_text());
    fflush(NULL);
    _exit(exit_code_of(rc));
}

static void set_outcome(struct supervisor *supervisor, struct outcome outcome)
{
    if (supervisor->outcome.exit_code == 0) {
        supervisor->outcome = outcome;
        coordinator_report(&supervisor->group->coordinator, &outcome);
    }
}

static void start_workers(struct supervisor *supervisor)
{
    pid_t self = getpid();

    for (int id = 0; id < supervisor->group->local.task_count; id++) {
        pid_t pid = fork();

        if (pid == 0) {
            signal_on_parent_death(self, SIGKILL);
            run_worker(supervisor, id);
        }
        if (pid < 0) {
            set_outcome(supervisor, outcome_of_error(error_errno("cannot start a worker on %s",
                                                                 supervisor->group->local.node)));
            return;
        }
        supervisor->workers[id].pid = pid;
        supervisor->running++;
        supervisor->has_children = true;
    }
}

static void record_exit(struct supervisor *supervisor, int id, int status)
{
    const struct worker_group *group = supervisor->group;
    struct outcome outcome = {.error = ECHILD,
                              .rank = group->coordinator.assignment.first_rank + id};
    const char *failure = supervisor->workers[id].failure;

    supervisor->workers[id].pid = 0;
    supervisor->running--;
    outcome.exit_code = exit_describe(outcome.text, outcome.rank, group->local.node, status);
    if (*failure)
        text_format(outcome.text, ERROR_MAX, "rank %d on %s: %.400s", outcome.rank,
                    group->local.node, failure);
    if (status != 0 || supervisor->running == 0)
        set_outcome(supervisor, outcome);
}

static void reap(struct supervisor *supervisor)
{
    pid_t pid;

    for (int status; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (int id = 0; id < supervisor->group->local.task_count; id++)
            if (supervisor->workers[id].pid == pid)
                record_exit(supervisor, id, status);
    supervisor->has_children = pid == 0;
}

static void handle_signal(struct supervisor *supervisor)
{
    struct signalfd_siginfo info;

    if (read(supervisor->signals, &info, sizeof info) != sizeof info)
        return;

    int signal = (int)info.ssi_signo;
    if (signal == SIGCHLD) {
        reap(supervisor);
        return;
    }
    if (signal == SIGNAL_PARENT_DIED) {
        descendants_kill();
        _exit(1);
    }
    supervisor->grace = SIGNALLED_GRACE_SECONDS;
    /* A terminal's Ctrl-C has reached the whole process group already. */
    for (int id = 0; info.ssi_code != SI_KERNEL && id < supervisor->group->local.task_count; id++)
        if (supervisor->workers[id].pid > 0)
            kill(supervisor->workers[id].pid, signal);
    /* With no worker left to handle the signal, it interrupts our wait for the other nodes. */
    if (supervisor->running == 0 && (signal == SIGINT || signal == SIGTERM))
        set_outcome(supervisor,
                    outcome_of_error(error_set(EINTR, "interrupted by signal %d", signal)));
}

static bool should_end_workers(const struct supervisor *supervisor)
{
    bool failed = supervisor->outcome.exit_code != 0;
    bool keeps_going =
        supervisor->group->arguments->words.keep_going && supervisor->outcome.rank >= 0;

    return supervisor->running == 0 || (failed && !keeps_going);
}

static void supervise_workers(struct supervisor *supervisor)
{
    struct coordinator *coordinator = &supervisor->group->coordinator;
    struct pollfd *fds = coordinator->links - 1;

    fds[0] = (struct pollfd){supervisor->signals, POLLIN, 0};
    while (supervisor->has_children ||
           (supervisor->outcome.exit_code == 0 && !coordinator_is_done(coordinator))) {
        if (supervisor->has_children && supervisor->kill_time == 0 &&
            should_end_workers(supervisor)) {
            descendants_signal(SIGTERM);
            descendants_signal(SIGCONT);
            supervisor->kill_time = clock_now() + supervisor->grace;
        }

        bool is_ending = supervisor->has_children && supervisor->kill_time > 0;
        int timeout = is_ending ? clock_ms_until(supervisor->kill_time) : -1;
        if (poll(fds, coordinator->link_count + 1, timeout) < 0)
            continue;
        /* Read the links first: if another node failed, that is probably why our workers did. */
        coordinator_listen(coordinator, &supervisor->outcome);
        handle_signal(supervisor);
        if (is_ending && clock_now() >= supervisor->kill_time) {
            descendants_kill();
            supervisor->has_children = false;
        }
    }
}

static struct outcome run_supervisor(struct worker_group *group, const sigset_t *worker_mask,
                                     pid_t parent)
{
    struct supervisor supervisor = {group, worker_mask, .grace = GRACE_SECONDS};
    sigset_t signals;

    signal_on_parent_death(parent, SIGKILL);
    sigprocmask(SIG_SETMASK, worker_mask, NULL);
    signal(SIGCHLD, SIG_DFL);

    int rc = worker_group_join(group);
    if (rc < 0)
        return outcome_of_error(rc);

    supervisor_signals(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGNAL_PARENT_DIED);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal_on_parent_death(parent, SIGNAL_PARENT_DIED);
    supervisor.signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    supervisor.workers = mmap(NULL, group->local.task_count * sizeof *supervisor.workers,
                              PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (supervisor.signals < 0 || supervisor.workers == MAP_FAILED ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return outcome_of_error(error_errno("cannot prepare to supervise the workers"));
    start_workers(&supervisor);
    supervise_workers(&supervisor);
    return supervisor.outcome;
}

pid_t supervisor_start(struct worker_group *group, const sigset_t *worker_mask, int *pipe)
{
    pid_t parent = getpid();
    int ends[2];

    /*
     * Non-blocking, as it is read after the supervisor has exited, when workers may still hold the
     * write end.
     */
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno("cannot make a pipe");
    fflush(NULL); /* or each worker would write the buffered output again */

    pid_t pid = fork();
    if (pid == 0) {
        struct outcome outcome = run_supervisor(group, worker_mask, parent);

        _exit(write(ends[1], &outcome, sizeof outcome) != sizeof outcome);
    }
    if (pid < 0) {
        pid = error_errno("cannot start a process");
        fd_close(&ends[0]);
    }
    close(ends[1]);
    *pipe = ends[0];
    return pid;
}

struct outcome supervisor_join(pid_t pid, int pipe)
{
    struct outcome outcome;
    int status = 0;

    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    if (read(pipe, &outcome, sizeof outcome) != sizeof outcome) {
        outcome = outcome_of_error(
            error_set(EINTR, "the launcher was killed by signal %d", WTERMSIG(status)));
        outcome.exit_code = 128 + WTERMSIG(status);
    }
    close(pipe);
    return outcome;
}
