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

#define ORPHANED SIGRTMIN
/* From TERM to KILL. After a signal from outside, a worker may be writing its last checkpoint. */
#define GRACE_SECONDS 5
#define SIGNALLED_GRACE_SECONDS 30

/* In memory that is shared with the worker. */
struct worker {
    pid_t pid;
    char failure[ERROR_MAX];
};

struct supervisor {
    struct worker_group *worker_group;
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

static void die_with(pid_t parent, int signal)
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

static _Noreturn void be_worker(struct supervisor *supervisor, int id)
{
    struct worker_group *worker_group = supervisor->worker_group;
    int rc = worker_group_become_worker(worker_group, id, &process_env);

    close(supervisor->signals);
    coordinator_leave(
        &worker_group->coordinator); /* or the other nodes would not notice the keeper's death */
    sigprocmask(SIG_SETMASK, supervisor->worker_mask, NULL);
    if (rc == 0)
        rc = worker_group->work(worker_group);
    if (rc < 0)
        text_copy(supervisor->workers[id].failure, ERROR_MAX, error_text());
    fflush(NULL);
    _exit(exit_code_of(rc));
}

static void conclude(struct supervisor *supervisor, struct outcome outcome)
{
    if (supervisor->outcome.exit_code == 0) {
        supervisor->outcome = outcome;
        coordinator_report(&supervisor->worker_group->coordinator, &outcome);
    }
}

static void start_workers(struct supervisor *supervisor)
{
    pid_t self = getpid();

    for (int id = 0; id < supervisor->worker_group->local.task_count; id++) {
        pid_t pid = fork();

        if (pid == 0) {
            die_with(self, SIGKILL);
            be_worker(supervisor, id);
        }
        if (pid < 0) {
            conclude(supervisor,
                     outcome_of_error(error_errno("cannot start a worker on %s",
                                                  supervisor->worker_group->local.node)));
            return;
        }
        supervisor->workers[id].pid = pid;
        supervisor->running++;
        supervisor->has_children = true;
    }
}

static void note_exit(struct supervisor *supervisor, int id, int status)
{
    const struct worker_group *worker_group = supervisor->worker_group;
    struct outcome outcome = {.error = ECHILD,
                              .rank = worker_group->coordinator.assignment.first_rank + id};
    const char *failure = supervisor->workers[id].failure;

    supervisor->workers[id].pid = 0;
    supervisor->running--;
    outcome.exit_code = exit_describe(outcome.text, outcome.rank, worker_group->local.node, status);
    if (*failure)
        text_format(outcome.text, ERROR_MAX, "rank %d on %s: %.400s", outcome.rank,
                    worker_group->local.node, failure);
    if (status != 0 || supervisor->running == 0)
        conclude(supervisor, outcome);
}

static void reap(struct supervisor *supervisor)
{
    pid_t pid;

    for (int status; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (int id = 0; id < supervisor->worker_group->local.task_count; id++)
            if (supervisor->workers[id].pid == pid)
                note_exit(supervisor, id, status);
    supervisor->has_children = pid == 0;
}

static void take_signal(struct supervisor *supervisor)
{
    struct signalfd_siginfo info;

    if (read(supervisor->signals, &info, sizeof info) != sizeof info)
        return;

    int signal = (int)info.ssi_signo;
    if (signal == SIGCHLD) {
        reap(supervisor);
        return;
    }
    if (signal == ORPHANED) {
        descendants_kill();
        _exit(1);
    }
    supervisor->grace = SIGNALLED_GRACE_SECONDS;
    /* A terminal's Ctrl-C has reached the whole process group already. */
    for (int id = 0; info.ssi_code != SI_KERNEL && id < supervisor->worker_group->local.task_count;
         id++)
        if (supervisor->workers[id].pid > 0)
            kill(supervisor->workers[id].pid, signal);
    /* With no worker left to decide, it means us, who are only waiting for the other nodes. */
    if (supervisor->running == 0 && (signal == SIGINT || signal == SIGTERM))
        conclude(supervisor,
                 outcome_of_error(error_set(EINTR, "interrupted by signal %d", signal)));
}

static bool should_end_workers(const struct supervisor *supervisor)
{
    bool failed = supervisor->outcome.exit_code != 0;
    bool keeps_going =
        supervisor->worker_group->arguments->words.keep_going && supervisor->outcome.rank >= 0;

    return supervisor->running == 0 || (failed && !keeps_going);
}

static void supervise_workers(struct supervisor *supervisor)
{
    struct coordinator *coordinator = &supervisor->worker_group->coordinator;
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
        /* The links first: another node's failure is the likely cause of our workers'. */
        coordinator_listen(coordinator, &supervisor->outcome);
        take_signal(supervisor);
        if (is_ending && clock_now() >= supervisor->kill_time) {
            descendants_kill();
            supervisor->has_children = false;
        }
    }
}

static struct outcome keep(struct worker_group *worker_group, const sigset_t *worker_mask,
                           pid_t parent)
{
    struct supervisor supervisor = {worker_group, worker_mask, .grace = GRACE_SECONDS};
    sigset_t signals;

    die_with(parent, SIGKILL);
    sigprocmask(SIG_SETMASK, worker_mask, NULL);
    signal(SIGCHLD, SIG_DFL);

    int rc = worker_group_join(worker_group);
    if (rc < 0)
        return outcome_of_error(rc);

    supervisor_signals(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, ORPHANED);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    die_with(parent, ORPHANED);
    supervisor.signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    supervisor.workers = mmap(NULL, worker_group->local.task_count * sizeof *supervisor.workers,
                              PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (supervisor.signals < 0 || supervisor.workers == MAP_FAILED ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return outcome_of_error(error_errno("cannot prepare to mind the workers"));
    start_workers(&supervisor);
    supervise_workers(&supervisor);
    return supervisor.outcome;
}

pid_t supervisor_start(struct worker_group *worker_group, const sigset_t *worker_mask, int *pipe)
{
    pid_t parent = getpid();
    int ends[2];

    /* It is read after the keeper has exited, when its workers may still hold the other end. */
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno("cannot make a pipe");
    fflush(NULL); /* or each worker would write it out again */

    pid_t pid = fork();
    if (pid == 0) {
        struct outcome outcome = keep(worker_group, worker_mask, parent);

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

struct outcome supervisor_join(pid_t supervisor, int pipe)
{
    struct outcome outcome;
    int status = 0;

    while (waitpid(supervisor, &status, 0) < 0 && errno == EINTR)
        continue;
    if (read(pipe, &outcome, sizeof outcome) != sizeof outcome) {
        outcome = outcome_of_error(
            error_set(EINTR, "the launcher was killed by signal %d", WTERMSIG(status)));
        outcome.exit_code = 128 + WTERMSIG(status);
    }
    close(pipe);
    return outcome;
}
