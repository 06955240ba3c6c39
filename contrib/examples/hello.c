/*
 * Who runs where, and a sum over all ranks.
 *
 *   cc hello.c $(pkg-config --cflags --libs distspawn) -o hello
 *   srun --mpi=pmix --distspawn -N2 -n4 ./hello
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <distspawn.h>

struct line {
    char text[200];
};

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "hello: %s\n", distspawn_last_error());
        exit(1);
    }
}

int main(void)
{
    distspawn_t *job;

    check(distspawn_init(&job, NULL));

    int rank = distspawn_rank(job, DISTSPAWN_WORLD), size = distspawn_size(job, DISTSPAWN_WORLD);
    const char *cpus = getenv("DISTSPAWN_CPUS");
    struct line mine = {""}, *all = calloc(size, sizeof *all);
    char host[64] = "";
    int sum;

    gethostname(host, sizeof host - 1);
    snprintf(mine.text, sizeof mine.text, "rank %d of %d runs on %s, CPUs %s, with %d GPUs", rank,
             size, host, cpus ? cpus : "unbound", distspawn_gpu_count(job));
    check(distspawn_allgather(job, DISTSPAWN_WORLD, &mine, all, sizeof mine));
    check(distspawn_allreduce(job, DISTSPAWN_WORLD, &rank, &sum, 1, DISTSPAWN_I32, DISTSPAWN_SUM));
    if (rank == 0) {
        for (int i = 0; i < size; i++)
            puts(all[i].text);
        printf("the sum of the ranks is %d\n", sum);
    }
    free(all);
    distspawn_finalize(job);
    return 0;
}
