/* benchmark [MOST-BYTES]: both paths of distspawn_nccl_allreduce beside plain ncclAllReduce. */
#include <string.h>

#include "base/clock.h"
#include "gpus.h"

enum { PLAIN = 0, CONTENDERS = 3, REPEATS = 7, CALLS = 5 };

static float *host;

static double time_calls(int contender, size_t count)
{
    int total = gpu_count;
    float expected = 1;

    EXPECT(distspawn_allreduce(ds, DISTSPAWN_WORLD, &total, &total, 1, DISTSPAWN_I32,
                               DISTSPAWN_SUM) == 0);
    for (size_t index = 0; index < count; index++)
        host[index] = 1;
    for (int i = 0; i < gpu_count; i++)
        copy(i, buffers[i], host, count * sizeof *host, cudaMemcpyHostToDevice);
    EXPECT(distspawn_barrier(ds, DISTSPAWN_WORLD) == 0);

    double start = clock_now();
    for (int call = 0; call < CALLS; call++) {
        if (contender == PLAIN)
            queue_plain_sum(count);
        else
            EXPECT(distspawn_nccl_allreduce(gpus, buffers, count, DISTSPAWN_F32, DISTSPAWN_SUM,
                                            streams, contender) == 0);
        expected *= (float)total;
    }
    EXPECT(distspawn_nccl_wait(gpus, streams) == 0);

    double seconds = (clock_now() - start) / CALLS;
    copy(0, host, buffers[0], count * sizeof *host, cudaMemcpyDeviceToHost);
    for (size_t index = 0; index < count; index++)
        EXPECT(host[index] == expected);
    return seconds;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(size_t bytes)
{
    double seconds[CONTENDERS][REPEATS];

    for (int repeat = 0; repeat < REPEATS; repeat++)
        for (int contender = 0; contender < CONTENDERS; contender++)
            seconds[contender][repeat] = time_calls(contender, bytes / sizeof *host);
    for (int contender = 0; contender < CONTENDERS; contender++)
        qsort(seconds[contender], REPEATS, sizeof **seconds, compare);

    double plain = seconds[PLAIN][REPEATS / 2];
    if (distspawn_rank(ds, DISTSPAWN_WORLD) == 0)
        printf(
            "%10zu bytes: ncclAllReduce %9.1f us; NCCL path %.2f times as fast, host path %.2f\n",
            bytes, plain * 1e6, plain / seconds[DISTSPAWN_VIA_NCCL][REPEATS / 2],
            plain / seconds[DISTSPAWN_VIA_HOST][REPEATS / 2]);
}

int main(int argc, char **argv)
{
    static const size_t sizes[] = {8, 4 << 10, 64 << 10, 1 << 20, 25 << 20, 128 << 20};
    size_t most = argc > 1 ? (size_t)number(argv[1]) : sizes[5];

    EXPECT((host = malloc(most)) && distspawn_init(&ds, "timeout=120") == 0);
    EXPECT(distspawn_nccl_init(&gpus, ds, DISTSPAWN_WORLD, BOTH_PATHS) == 0);
    prepare_gpus(most);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes && sizes[i] <= most; i++)
        measure(sizes[i]);
    distspawn_nccl_finalize(gpus);
    distspawn_finalize(ds);
    return 0;
}
