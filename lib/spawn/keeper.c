#include "spawn/keeper.h"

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
#include "launch/exit.h"
#include "spawn/family.h"

#define ORPHANED SIGRTMIN
/* From TERM to KILL. After a signal from outside, a worker may be writing its last checkpoint. */
#define GRACE_SECONDS 5
#define SIGNALLED_GRACE_SECONDS 30

/* In memory that is shared with the worker. */
struct worker {
    pid_t pid;
    char failure[ERROR_MAX];
};

struct keeper {
    struct crew *crew;
    const sigset_t *worker_mask;
    struct worker *workers;
    int running;
    bool has_children; /* workers, or what they left behind */
    int signals;       /* a signalfd */
    double grace, kill_time;
    struct outcome outcome;
};

void keeper_signals(sigset_t *signals)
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

static _Noreturn void be_worker(struct keeper *keeper, int id)
{
    struct crew *crew = keeper->crew;
    int rc = crew_become_worker(crew, id, &process_env);

    close(keeper->signals);
    fleet_leave(&crew->fleet); /* or the other nodes would not notice the keeper's death */
    sigprocmask(SIG_SETMASK, keeper->worker_mask, NULL);
    if (rc == 0)
        rc = crew->work(crew);
    if (rc < 0)
        text_copy(keeper->workers[id].failure, ERROR_MAX, error_text());
    fflush(NULL);
    _exit(exit_code_of(rc));
}

static void conclude(struct keeper *keeper, struct outcome outcome)
{
    if (keeper->outcome.exit_code == 0) {
        keeper->outcome = outcome;
        fleet_report(&keeper->crew->fleet, &outcome);
    }
}

static void start_workers(struct keeper *keeper)
{
    pid_t self = getpid();

    for (int id = 0; id < keeper->crew->local.task_count; id++) {
        pid_t pid = fork();

        if (pid == 0) {
            die_with(self, SIGKILL);
            be_worker(keeper, id);
        }
        if (pid < 0) {
            conclude(keeper, outcome_of_error(error_errno("cannot start a worker on %s",
                                                          keeper->crew->local.node)));
            return;
        }
        keeper->workers[id].pid = pid;
        keeper->running++;
        keeper->has_children = true;
    }
}

static void note_exit(struct keeper *keeper, int id, int status)
{
    const struct crew *crew = keeper->crew;
    struct outcome outcome = {.error = ECHILD, .rank = crew->fleet.orders.first_rank + id};
    const char *failure = keeper->workers[id].failure;

    keeper->workers[id].pid = 0;
    keeper->running--;
    outcome.exit_code = exit_describe(outcome.text, outcome.rank, crew->local.node, status);
    if (*failure)
        text_format(outcome.text, ERROR_MAX, "rank %d on %s: %.400s", outcome.rank,
                    crew->local.node, failure);
    if (status != 0 || keeper->running == 0)
        conclude(keeper, outcome);
}

static void reap(struct keeper *keeper)
{
    pid_t pid;

    for (int status; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (int id = 0; id < keeper->crew->local.task_count; id++)
            if (keeper->workers[id].pid == pid)
                note_exit(keeper, id, status);
    keeper->has_children = pid == 0;
}

static void take_signal(struct keeper *keeper)
{
    struct signalfd_siginfo info;

    if (read(keeper->signals, &info, sizeof info) != sizeof info)
        return;

    int signal = (int)info.ssi_signo;
    if (signal == SIGCHLD) {
        reap(keeper);
        return;
    }
    if (signal == ORPHANED) {
        family_end();
        _exit(1);
    }
    keeper->grace = SIGNALLED_GRACE_SECONDS;
    /* A terminal's Ctrl-C has reached the whole process group already. */
    for (int id = 0; info.ssi_code != SI_KERNEL && id < keeper->crew->local.task_count; id++)
        if (keeper->workers[id].pid > 0)
            kill(keeper->workers[id].pid, signal);
    /* With no worker left to decide, it means us, who are only waiting for the other nodes. */
    if (keeper->running == 0 && (signal == SIGINT || signal == SIGTERM))
        conclude(keeper, outcome_of_error(error_set(EINTR, "interrupted by signal %d", signal)));
}

static bool should_end_workers(const struct keeper *keeper)
{
    bool failed = keeper->outcome.exit_code != 0;
    bool keeps_going = keeper->crew->arguments->words.keep_going && keeper->outcome.rank >= 0;

    return keeper->running == 0 || (failed && !keeps_going);
}

static void mind_workers(struct keeper *keeper)
{
    struct fleet *fleet = &keeper->crew->fleet;
    struct pollfd *fds = fleet->links - 1;

    fds[0] = (struct pollfd){keeper->signals, POLLIN, 0};
    while (keeper->has_children || (keeper->outcome.exit_code == 0 && !fleet_is_done(fleet))) {
        if (keeper->has_children && keeper->kill_time == 0 && should_end_workers(keeper)) {
            family_signal(SIGTERM);
            family_signal(SIGCONT);
            keeper->kill_time = clock_now() + keeper->grace;
        }

        bool is_ending = keeper->has_children && keeper->kill_time > 0;
        int timeout = is_ending ? clock_ms_until(keeper->kill_time) : -1;
        if (poll(fds, fleet->link_count + 1, timeout) < 0)
            continue;
        /* The links first: another node's failure is the likely cause of our workers'. */
        fleet_listen(fleet, &keeper->outcome);
        take_signal(keeper);
        if (is_ending && clock_now() >= keeper->kill_time) {
            family_end();
            keeper->has_children = false;
        }
    }
}

static struct outcome keep(struct crew *crew, const sigset_t *worker_mask, pid_t parent)
{
    struct keeper keeper = {crew, worker_mask, .grace = GRACE_SECONDS};
    sigset_t signals;

    die_with(parent, SIGKILL);
    sigprocmask(SIG_SETMASK, worker_mask, NULL);
    signal(SIGCHLD, SIG_DFL);

    int rc = crew_meet(crew);
    if (rc < 0)
        return outcome_of_error(rc);

    keeper_signals(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, ORPHANED);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    die_with(parent, ORPHANED);
    keeper.signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    keeper.workers = mmap(NULL, crew->local.task_count * sizeof *keeper.workers,
                          PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (keeper.signals < 0 || keeper.workers == MAP_FAILED || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return outcome_of_error(error_errno("cannot prepare to mind the workers"));
    start_workers(&keeper);
    mind_workers(&keeper);
    return keeper.outcome;
}

pid_t keeper_start(struct crew *crew, const sigset_t *worker_mask, int *pipe)
{
    pid_t parent = getpid();
    int ends[2];

    /* It is read after the keeper has exited, when its workers may still hold the other end. */
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno("cannot make a pipe");
    fflush(NULL); /* or each worker would write it out again */

    pid_t pid = fork();
    if (pid == 0) {
        struct outcome outcome = keep(crew, worker_mask, parent);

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

struct outcome keeper_join(pid_t keeper, int pipe)
{
    struct outcome outcome;
    int status = 0;

    while (waitpid(keeper, &status, 0) < 0 && errno == EINTR)
        continue;
    if (read(pipe, &outcome, sizeof outcome) != sizeof outcome) {
        outcome = outcome_of_error(
            error_set(EINTR, "the launcher was killed by signal %d", WTERMSIG(status)));
        outcome.exit_code = 128 + WTERMSIG(status);
    }
    close(pipe);
    return outcome;
}
