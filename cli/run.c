/*
 * `distspawn run`: plans this node's workers and forks a supervisor, which starts and watches them.
 * This process forwards signals to the supervisor, and then prints the verdict.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli.h"
#include "control/descendants.h"
#include "control/history.h"
#include "control/launcher.h"
#include "control/notice.h"
#include "control/requeue.h"
#include "control/signals.h"

#define OUTPUT_SECONDS 0.5

static const char usage[] =
    "Usage: distspawn run [OPTION]... [--] COMMAND [ARGUMENT]...\n"
    "Start workers with the variables and placement that srun --distspawn gives its tasks.\n\n"
    "  -n N                workers on this node (default: one for each GPU, or 1)\n"
    "  --gpus LIST         use only these of the visible GPUs, such as 0,2\n"
    "  -o WORDS            as for srun --distspawn; -o help lists them\n"
    "  --nnodes N          machines in the job, each of which runs this command\n"
    "  --node-rank R       which one this is, from 0\n"
    "  --master HOST:PORT  node 0's address and MASTER_PORT; PORT+1 is used too\n"
    "  --timeout SECONDS   how long to wait for the other machines (default: 1800)\n\n"
    "As the one task on each node of an srun, it takes the machines from Slurm.\n";

static int execute(const struct worker_group *group)
{
    char **command = group->context;

    execvp(command[0], command);
    return error_errno("cannot run %s", command[0]);
}

static bool has_exited(pid_t pid)
{
    siginfo_t info = {.si_pid = 0};

    return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid == pid;
}

static void run_supervisor(struct worker_group *group, struct verdict *verdict)
{
    struct launcher launcher;
    sigset_t signals, blocked, original_mask;

    signal(SIGCHLD, SIG_DFL);
    signals_of_launcher(&signals);
    sigaddset(&signals, SIGCHLD);
    blocked = signals;
    sigaddset(&blocked, SIGNAL_FROM_LAUNCHER); /* until the supervisor is ready for it */
    sigprocmask(SIG_BLOCK, &blocked, &original_mask);
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* adopt the workers if the supervisor is killed */

    int rc = launcher_start(&launcher, group, &original_mask, program_invocation_name);
    if (rc < 0) {
        verdict_set_error(verdict, rc);
        return;
    }
    while (!has_exited(launcher.supervisor)) {
        int received = sigwaitinfo(&signals, NULL);

        if (received > 0 && received != SIGCHLD)
            sigqueue(launcher.supervisor, SIGNAL_FROM_LAUNCHER, (union sigval){received});
    }
    launcher_wait(&launcher, verdict);
    if (verdict->error == EINTR)
        descendants_kill();
}

static void announce(const struct worker_group *group, const struct verdict *verdict)
{
    bool is_refusal = verdict->exit.is_refusal ||
                      (verdict->cause == CAUSE_ERROR && verdict->error != ECONNRESET &&
                       verdict->error != ETIMEDOUT && verdict->error != EINTR);
    struct notice notice = {NOTICE_VERDICT, .value = verdict->exit_code};

    if (worker_group_speaks_for_job(group) || verdict->cause == CAUSE_ERROR)
        verdict_print(verdict, getenv("SLURM_JOB_ID"), "");
    if (worker_group_speaks_for_job(group))
        history_print_end(verdict, "a launcher has gone, or one of its processes will not die");
    /* Once a task has been killed, srun drops any output that is unread when the step ends. */
    if (group->node_info.from_slurm && verdict->cause == CAUSE_LOST)
        clock_sleep(OUTPUT_SECONDS);
    if (!text_to_int(getenv("RANK"), 0, INT_MAX, &notice.rank))
        return;
    /* Under srun --distspawn this launcher is a rank too, and a second verdict would name that. */
    if (verdict->cause > CAUSE_ERROR)
        fd_close(&(int){notice_send(notice)});
    notice.type = NOTICE_REFUSAL;
    if (is_refusal)
        fd_close(&(int){notice_send(notice)});
}

int run_main(int argc, char **argv)
{
    struct arguments arguments;
    int operand = arguments_parse(&arguments, argc - 1, argv + 1);

    if (operand < 0)
        cli_usage_error("%s", error_text());
    if (arguments.help)
        return fputs(usage, stdout) < 0;
    cli_add_words(&arguments.words, ""); /* for -o help */
    if (!argv[1 + operand])
        cli_usage_error("no command to run");

    struct worker_group group = {&arguments, execute, argv + 1 + operand, .is_command = true};
    struct verdict verdict;
    int rc = worker_group_plan(&group);

    if (rc < 0)
        verdict_set_error(&verdict, rc);
    else
        run_supervisor(&group, &verdict);
    announce(&group, &verdict);
    if (rc == 0 && group.node_info.is_coordinator && !arguments.words.no_supervise)
        requeue_if_warned(&verdict, arguments.words.requeue);
    worker_group_clear(&group);
    return verdict.exit_code;
}
