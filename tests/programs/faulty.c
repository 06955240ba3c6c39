/*
 * faulty HOW RANK [STEP]: the ranks all-reduce in a loop, and one of them fails at that step. A
 * rank whose call fails prints the error and exits with 1, as an ordinary program would. faulty.py
 * is the same in PyTorch.
 */
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "expect.h"

static _Noreturn void fail(distspawn_t *ds, const char *how)
{
    static const struct {
        const char *name;
        int signal;
    } signals[] = {{"kill", SIGKILL}, {"term", SIGTERM}, {"segv", SIGSEGV}, {"abort", SIGABRT}};

    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        if (strcmp(how, signals[i].name) == 0)
            raise(signals[i].signal);
    distspawn_finalize(ds);
    if (strcmp(how, "leave") == 0)
        exit(0);
    if (strcmp(how, "slow") == 0)
        sleep(2);
    if (strcmp(how, "stuck") == 0)
        pause();
    fputs(strcmp(how, "reset") == 0 ? "bad shard: Connection reset by peer\n" : "bad shard\n",
          stderr);
    exit(7);
}

int main(int argc, char **argv)
{
    static float values[4096];
    distspawn_t *ds = NULL;

    const char *rank = getenv("RANK");
    EXPECT(argc >= 3 && rank);

    bool is_culprit = number(rank) == number(argv[2]);
    long failing_step = argc > 3 ? number(argv[3]) : 20;
    if (is_culprit && failing_step < 0)
        fail(NULL, argv[1]);

    int rc = distspawn_init(&ds, NULL);
    for (long step = 0; rc == 0; step++) {
        if (step == 1 && distspawn_rank(ds, DISTSPAWN_WORLD) == 0)
            puts("running"), fflush(stdout);
        if (is_culprit && step == failing_step)
            fail(ds, argv[1]);
        rc = distspawn_allreduce(ds, DISTSPAWN_WORLD, values, values, 4096, DISTSPAWN_F32,
                                 DISTSPAWN_SUM);
        usleep(1000);
    }
    fprintf(stderr, "%s\n", distspawn_last_error());
    return 1;
}
