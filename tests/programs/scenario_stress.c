/* Scenarios with slow links, faults in mid-transfer, forks and stops. */
#include "scenario.h"

#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/clock.h"

static int call_with(const char *name, char *in, char *out, size_t bytes)
{
    size_t parts[16];
    int me = distspawn_rank(ds, WORLD), rc;

    EXPECT(size <= LENGTH(parts));
    for (int i = 0; i < size; i++)
        parts[i] = bytes;
    if (strcmp(name, "allgather") == 0)
        return distspawn_allgather(ds, WORLD, in, out, bytes);
    if (strcmp(name, "broadcast") == 0)
        return distspawn_broadcast(ds, WORLD, in, bytes, 0);
    if (strcmp(name, "allreduce") == 0)
        return distspawn_allreduce(ds, WORLD, in, out, bytes / 4, DISTSPAWN_F32, DISTSPAWN_SUM);
    if (strcmp(name, "bfloat16") == 0)
        return distspawn_allreduce(ds, WORLD, in, out, bytes / 4, DISTSPAWN_BF16, DISTSPAWN_SUM);
    if (strcmp(name, "reduce_scatter") == 0)
        return distspawn_reduce_scatter(ds, WORLD, in, out, bytes / 4, DISTSPAWN_F32,
                                        DISTSPAWN_SUM);
    if (strcmp(name, "alltoall") == 0)
        return distspawn_alltoall(ds, WORLD, in, parts, out, parts);
    EXPECT(strcmp(name, "messages") == 0);
    rc = distspawn_send(ds, in, bytes, (me + 1) % size, 0);
    return rc < 0 ? rc : distspawn_receive(ds, out, bytes, (me + size - 1) % size, 0);
}

/* repeat CALL BYTES TIMES: its buffers are freed as soon as it returns. A barrier ends it. */
int repeat(char **arguments)
{
    size_t bytes = number(arguments[1]);
    int rc = 0;

    for (long times = number(arguments[2]); rc >= 0 && times != 0; times--) {
        char *in = calloc(size, bytes), *out = calloc(size, bytes);

        EXPECT(in && out);
        rc = call_with(arguments[0], in, out, bytes);
        free(in);
        free(out);
    }
    return rc < 0 ? rc : distspawn_barrier(ds, WORLD);
}

/*
 * strike HOW RANK MILLISECONDS job|group CALL BYTES: that rank dies, or is interrupted, while the
 * call is repeated. Afterwards the other handle is used, which lets UCX go on with whatever it
 * still holds.
 */
int strike(char **arguments)
{
    long delay = number(arguments[2]);
    distspawn_t *other;
    char error[512];

    EXPECT(distspawn_split(ds, 0, -rank, &other) == 0 && distspawn_barrier(ds, WORLD) == 0);
    if (strcmp(arguments[3], "group") == 0) {
        distspawn_t *job = ds;

        ds = other;
        other = job;
    }
    if (strcmp(arguments[0], "interrupt") == 0)
        signal(SIGALRM, interrupt_job); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
    if (rank == number(arguments[1]))
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {delay / 1000, delay % 1000 * 1000}},
                  NULL);

    int rc = repeat((char *[]){arguments[4], arguments[5], "-1"});
    text_copy(error, sizeof error, distspawn_last_error());
    FOUND("other", "%d", checked_sum_on(other, WORLD, 1000));
    distspawn_finalize(other);
    EXPECT(distspawn_barrier(ds, WORLD) == rc && strcmp(error, distspawn_last_error()) == 0);
    return rc;
}

/* fork RANK CALL TIMES: after so many calls, that rank forks a child that lives on, and dies. */
int fork_and_die(char **arguments)
{
    EXPECT(!number(arguments[2]) || repeat((char *[]){arguments[1], "8", arguments[2]}) == 0);
    if (rank != number(arguments[0]))
        return repeat((char *[]){arguments[1], "8", "-1"});
    if (fork() > 0)
        raise(SIGKILL);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    sleep(60);
    _exit(0);
}

/* suspend CALL: all ranks leave their pid in a file. The last calls only once there is a file `go`.
 */
int suspend(char **arguments)
{
    char name[32];

    text_format(name, sizeof name, "pid%d", rank);

    FILE *file = fopen(name, "w");
    EXPECT(file && fprintf(file, "%d\n", getpid()) > 0 && fclose(file) == 0);
    while (rank == size - 1 && access("go", F_OK) < 0)
        clock_sleep(0.02);
    return repeat((char *[]){arguments[0], "8", "1"});
}
