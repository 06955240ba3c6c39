/*
 * allreduce BYTES...: times a float32 sum between malloc'd buffers, checks it, and prints
 * "BYTES MICROSECONDS" for each size. With no size it only starts, reduces once and finishes.
 * One source serves distspawn and, built with -DWITH_MPI, its peers.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SECONDS_PER_SIZE 0.15
#define MIN_ITERATIONS 3

static int rank, size;

#ifdef WITH_MPI
#include <mpi.h>

static void start(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

static void sum(const float *in, float *out, size_t count)
{
    MPI_Allreduce(in, out, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void finish(void)
{
    MPI_Finalize();
}
#else
#include <distspawn.h>

static distspawn_t *job;

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "%s\n", distspawn_last_error());
        exit(1);
    }
}

static void start(void)
{
    check(distspawn_init(&job, NULL));
    rank = distspawn_rank(job, DISTSPAWN_WORLD);
    size = distspawn_size(job, DISTSPAWN_WORLD);
}

static void sum(const float *in, float *out, size_t count)
{
    check(distspawn_allreduce(job, DISTSPAWN_WORLD, in, out, count, DISTSPAWN_F32, DISTSPAWN_SUM));
}

static void finish(void)
{
    distspawn_finalize(job);
}
#endif

typedef void operation(const float *in, float *out, size_t count);

/* The floor: every rank copies the buffer once, at the same time. */
static void copy(const float *in, float *out, size_t count)
{
    memcpy(out, in, count * sizeof *in);
    __asm__ volatile("" ::: "memory");
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static float mean_over_ranks(double value)
{
    float mine = (float)value, total;

    sum(&mine, &total, 1);
    return total / (float)size;
}

/* Seconds for each iteration, the same on every rank. */
static double time_loop(operation *run, const float *in, float *out, size_t count, long iterations)
{
    mean_over_ranks(0); /* as a barrier */

    double begin = now();
    for (long i = 0; i < iterations; i++)
        run(in, out, count);
    return mean_over_ranks(now() - begin) / (double)iterations;
}

static void measure(operation *run, size_t bytes)
{
    size_t count = bytes / sizeof(float);
    float *in = malloc(bytes), *out = malloc(bytes);
    long iterations = 1;
    double each;

    if (!in || !out)
        exit(1);
    for (size_t i = 0; i < count; i++)
        in[i] = (float)(i % 1000 + rank);
    /* Warms up, and finds how many iterations fill the time. */
    while ((each = time_loop(run, in, out, count, iterations)) * (double)iterations <
           SECONDS_PER_SIZE / 5)
        iterations *= 2;
    memset(out, 0, bytes);
    each = time_loop(run, in, out, count, MIN_ITERATIONS + (long)(SECONDS_PER_SIZE / each));
    for (size_t i = 0; i < count; i++) {
        size_t total = i % 1000 * size + size * (size - 1) / 2;

        if (out[i] != (run == sum ? (float)total : in[i])) {
            fprintf(stderr, "element %zu of %zu is wrong\n", i, count);
            exit(1);
        }
    }
    if (rank == 0)
        printf("%zu %.4f\n", bytes, each * 1e6);
    free(in);
    free(out);
}

int main(int argc, char **argv)
{
    int copies = argc > 1 && strcmp(argv[1], "memcpy") == 0;

    start();
    if (mean_over_ranks(2 * rank) != (float)(size - 1))
        return 1;
    for (int i = 1 + copies; i < argc; i++)
        measure(copies ? copy : sum, strtoul(argv[i], NULL, 10));
    finish();
    return 0;
}
