/*
 * spawner NPROCS OPTIONS [FAILING-RANK returns|crashes]: calls distspawn_spawn. Each worker prints
 * a line of JSON, and so does the caller afterwards, as rank -1.
 */
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "expect.h"

static pid_t caller;

static int work(distspawn_t *ds, void *argument)
{
    char **fault = argument;
    int rank = distspawn_rank(ds, DISTSPAWN_WORLD), sum;

    if (fault[0] && rank == number(fault[0]))
        return strcmp(fault[1], "crashes") == 0 ? raise(SIGKILL) : 3;
    if (fault[0])
        pause(); /* only the launcher can end this */
    EXPECT(distspawn_allreduce(ds, DISTSPAWN_WORLD, &rank, &sum, 1, DISTSPAWN_I32, DISTSPAWN_SUM) ==
           0);
    printf("{\"rank\": %d, \"sum\": %d, \"inline\": %d, \"binding\": %d}\n", rank, sum,
           getpid() == caller, distspawn_check_binding(ds));
    return 0;
}

int main(int argc, char **argv)
{
    cpu_set_t before, after;
    int failed;

    EXPECT(argc >= 3 && sched_getaffinity(0, sizeof before, &before) == 0);
    caller = getpid();

    int rc = distspawn_spawn(work, argv + 3, (int)number(argv[1]), argv[2], &failed);
    EXPECT(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&before, &after));
    EXPECT(!getenv("RANK"));
    printf("{\"rank\": -1, \"rc\": %d, \"failed\": %d, \"error\": \"%s\"}\n", rc, failed,
           rc ? distspawn_last_error() : "");
    return 0;
}
