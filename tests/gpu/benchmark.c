/*
 * distspawn_nccl_allreduce beside ncclAllReduce on a communicator that was made without us.
 *
 *   benchmark [MOST-BYTES]   both paths, until the sums are complete
 *   benchmark calls          what it costs the host to queue a sum; the CUDA stand-in is enough
 */
#include "base/clock.h"
#include "gpus.h"

/* The batches fit in the queue of NCCL 2.21, which idle kernels never empty. */
enum { PLAIN = 0, CONTENDERS = 3, REPEATS = 7, CALLS = 5, BATCHES = 1001, BATCH_CALLS = 50 };

static float *host;
static ncclComm_t plain[MOST_GPUS];
static int total; /* of the job's GPUs */

static void make_plain_comms(void)
{
    ncclUniqueId id;
    int first;

    total = count_gpus(DISTSPAWN_WORLD, &first);
    if (first == 0)
        NCCL(ncclGetUniqueId(&id));
    EXPECT(distspawn_broadcast(ds, DISTSPAWN_WORLD, &id, sizeof id, 0) == 0);
    NCCL(ncclGroupStart());
    for (int i = 0; i < gpu_count; i++) {
        select_gpu(i);
        NCCL(ncclCommInitRank(&plain[i], total, id, first + i));
    }
    NCCL(ncclGroupEnd());
}

static void queue_sums(int contender, size_t count, int calls)
{
    for (int call = 0; call < calls; call++) {
        if (contender == PLAIN)
            NCCL(queue_plain_sum(plain, count));
        else
            EXPECT(distspawn_nccl_allreduce(gpus, buffers, count, DISTSPAWN_F32, DISTSPAWN_SUM,
                                            streams, contender) == 0);
    }
}

static void synchronize(void)
{
    for (int i = 0; i < gpu_count; i++)
        CUDA(cudaStreamSynchronize(streams[i]));
}

static double time_calls(int contender, size_t count)
{
    float expected = 1;

    for (int call = 0; call < CALLS; call++)
        expected *= (float)total;
    for (size_t index = 0; index < count; index++)
        host[index] = 1;
    for (int i = 0; i < gpu_count; i++)
        copy(i, buffers[i], host, count * sizeof *host, cudaMemcpyHostToDevice);
    EXPECT(distspawn_barrier(ds, DISTSPAWN_WORLD) == 0);

    double start = clock_now();
    queue_sums(contender, count, CALLS);
    synchronize();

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

static double median(double *values, int count)
{
    qsort(values, count, sizeof *values, compare);
    return values[count / 2];
}

static void measure_sums(size_t bytes)
{
    double seconds[CONTENDERS][REPEATS], medians[CONTENDERS];

    for (int repeat = 0; repeat < REPEATS; repeat++)
        for (int contender = 0; contender < CONTENDERS; contender++)
            seconds[contender][repeat] = time_calls(contender, bytes / sizeof *host);
    for (int contender = 0; contender < CONTENDERS; contender++)
        medians[contender] = median(seconds[contender], REPEATS);
    if (distspawn_rank(ds, DISTSPAWN_WORLD) == 0)
        printf(
            "%10zu bytes: ncclAllReduce %9.1f us; NCCL path %.2f times as fast, host path %.2f\n",
            bytes, medians[PLAIN] * 1e6, medians[PLAIN] / medians[DISTSPAWN_VIA_NCCL],
            medians[PLAIN] / medians[DISTSPAWN_VIA_HOST]);
}

/* The batches are short, so that a GPU's queue never fills, and the two take turns to go first. */
static void measure_calls(void)
{
    static double seconds[2][BATCHES], ratios[BATCHES];

    for (int turn = 0; turn < 2 * BATCHES; turn++) {
        int contender = (turn + turn / 2) % 2 ? DISTSPAWN_VIA_NCCL : PLAIN;
        double start = clock_now();

        queue_sums(contender, 1024, BATCH_CALLS);
        seconds[contender][turn / 2] = (clock_now() - start) / BATCH_CALLS;
        synchronize();
    }
    /* Of neighbouring batches, as the machine's speed drifts. */
    for (int batch = 0; batch < BATCHES; batch++)
        ratios[batch] = seconds[DISTSPAWN_VIA_NCCL][batch] / seconds[PLAIN][batch];
    if (distspawn_rank(ds, DISTSPAWN_WORLD) == 0)
        printf("a call on the host: ncclAllReduce %.3f us, ours %.3f us, %.3f times as long\n",
               median(seconds[PLAIN], BATCHES) * 1e6,
               median(seconds[DISTSPAWN_VIA_NCCL], BATCHES) * 1e6, median(ratios, BATCHES));
}

int main(int argc, char **argv)
{
    static const size_t sizes[] = {8, 4 << 10, 64 << 10, 1 << 20, 25 << 20, 128 << 20};
    bool only_calls = argc > 1 && strcmp(argv[1], "calls") == 0;
    size_t most = only_calls ? sizes[1] : argc > 1 ? (size_t)number(argv[1]) : sizes[5];

    EXPECT((host = malloc(most)) && distspawn_init(&ds, "timeout=120") == 0);
    EXPECT(distspawn_nccl_init(&gpus, ds, DISTSPAWN_WORLD, BOTH_PATHS) == 0);
    prepare_gpus(most);
    make_plain_comms();
    if (only_calls)
        measure_calls();
    for (size_t i = 0; !only_calls && i < sizeof sizes / sizeof *sizes && sizes[i] <= most; i++)
        measure_sums(sizes[i]);
    for (int i = 0; i < gpu_count; i++)
        NCCL(ncclCommDestroy(plain[i]));
    distspawn_nccl_finalize(gpus);
    distspawn_finalize(ds);
    return 0;
}
