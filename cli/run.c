/*
 * `distspawn run`: plans this node's workers and forks a supervisor, which starts and watches them.
 * This process forwards signals to the supervisor, and then reports the outcome.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "control/descendants.h"
#include "control/supervisor.h"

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

static struct outcome run_supervisor(struct worker_group *group)
{
    sigset_t signals, original_mask;
    siginfo_t info;
    int pipe;

    signal(SIGCHLD, SIG_DFL);
    supervisor_signals(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, &original_mask);
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* adopt the workers if the supervisor is killed */

    pid_t supervisor = supervisor_start(group, &original_mask, &pipe);
    if (supervisor < 0)
        return outcome_of_error(supervisor);
    while (!has_exited(supervisor))
        if (sigwaitinfo(&signals, &info) > 0 && info.si_signo != SIGCHLD &&
            info.si_code != SI_KERNEL)
            kill(supervisor, info.si_signo);

    struct outcome outcome = supervisor_join(supervisor, pipe);
    if (outcome.error == EINTR)
        descendants_kill();
    return outcome;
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

    struct worker_group group = {&arguments, execute, argv + 1 + operand, .may_print = true};
    int rc = worker_group_plan(&group);
    struct outcome outcome = rc < 0 ? outcome_of_error(rc) : run_supervisor(&group);

    /*
     * Under srun all nodes share one output, so only node 0 reports the failure of a worker. Each
     * node still reports any other error itself.
     */
    if (outcome.exit_code != 0 &&
        (group.node_info.is_coordinator || !group.node_info.from_slurm || outcome.error != ECHILD))
        fprintf(stderr, "distspawn: %s\n", outcome.text);
    worker_group_clear(&group);
    return outcome.exit_code;
}
