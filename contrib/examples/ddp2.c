/*
 * DDP2: one task on each node drives a replica of the model for each of the node's GPUs.
 *
 * The model is a line, and its gradient is worked out on the host so that no CUDA compiler is
 * needed. The replicas are averaged on the GPUs where there are any, and else in host memory.
 *
 *   cc -DWITH_NCCL ddp2.c $(pkg-config --cflags --libs distspawn-nccl) -o ddp2
 *   cc ddp2.c $(pkg-config --cflags --libs distspawn) -o ddp2     # without CUDA
 *   sbatch ddp2.sbatch
 */
#include <stdio.h>
#include <stdlib.h>

#include <distspawn.h>

enum { SLOPE, OFFSET, PARAMETERS };
enum { REPLICAS_MAX = 64, BATCH = 32, STEPS = 200 };

static distspawn_t *job;
static int replicas;
static float gradients[REPLICAS_MAX][PARAMETERS];

static void fail_if(int failed, const char *why)
{
    if (failed) {
        fprintf(stderr, "ddp2: %s\n", why);
        exit(1);
    }
}

static void check(int rc)
{
    fail_if(rc < 0, distspawn_last_error());
}

static void average_on_host(void)
{
    void *buffers[REPLICAS_MAX];

    for (int i = 0; i < replicas; i++)
        buffers[i] = gradients[i];
    check(distspawn_allreduce_replicas(job, DISTSPAWN_WORLD, buffers, replicas, PARAMETERS,
                                       DISTSPAWN_F32, DISTSPAWN_MEAN));
}

static void (*average)(void) = average_on_host;

#ifdef WITH_NCCL
#include <distspawn_nccl.h>

static distspawn_nccl_t *gpus;
static void *device_gradients[REPLICAS_MAX];
static cudaStream_t streams[REPLICAS_MAX];

static void check_cuda(cudaError_t result)
{
    fail_if(result != cudaSuccess, cudaGetErrorString(result));
}

static void copy_gradients(enum cudaMemcpyKind kind)
{
    for (int i = 0; i < replicas; i++) {
        void *to = kind == cudaMemcpyHostToDevice ? device_gradients[i] : gradients[i];
        void *from = kind == cudaMemcpyHostToDevice ? gradients[i] : device_gradients[i];

        check_cuda(cudaSetDevice(distspawn_gpu(job, i)));
        check_cuda(cudaMemcpyAsync(to, from, sizeof gradients[i], kind, streams[i]));
    }
    check(distspawn_nccl_wait(gpus, streams));
}

static void average_on_gpus(void)
{
    copy_gradients(cudaMemcpyHostToDevice);
    check(distspawn_nccl_allreduce(gpus, device_gradients, PARAMETERS, DISTSPAWN_F32,
                                   DISTSPAWN_MEAN, streams, DISTSPAWN_VIA_NCCL));
    check(distspawn_nccl_wait(gpus, streams));
    copy_gradients(cudaMemcpyDeviceToHost);
}

static void open_gpus(void)
{
    /* If any rank lacks a usable GPU this fails on all of them, so all make the same choice. */
    if (distspawn_nccl_init(&gpus, job, DISTSPAWN_WORLD, DISTSPAWN_VIA_NCCL) < 0) {
        if (distspawn_rank(job, DISTSPAWN_WORLD) == 0)
            printf("not using GPUs: %s\n", distspawn_last_error());
        return;
    }
    for (int i = 0; i < replicas; i++) {
        check_cuda(cudaSetDevice(distspawn_gpu(job, i)));
        check_cuda(cudaMalloc(&device_gradients[i], sizeof gradients[i]));
        check_cuda(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
    }
    average = average_on_gpus;
}
#endif

/* Draws a batch from y = 3x + 1, and returns the model's loss on it. */
static double backward(const float model[PARAMETERS], float gradient[PARAMETERS])
{
    double loss = 0;

    gradient[SLOPE] = gradient[OFFSET] = 0;
    for (int i = 0; i < BATCH; i++) {
        float x = (float)(drand48() * 2 - 1);
        float error = model[SLOPE] * x + model[OFFSET] - (3 * x + 1);

        gradient[SLOPE] += 2 * error * x / BATCH;
        gradient[OFFSET] += 2 * error / BATCH;
        loss += error * error / BATCH;
    }
    return loss;
}

int main(void)
{
    float model[PARAMETERS] = {0};
    double loss = 0;

    check(distspawn_init(&job, NULL));
    replicas = distspawn_gpu_count(job) > 0 ? distspawn_gpu_count(job) : 1;
    srand48(distspawn_rank(job, DISTSPAWN_WORLD));
#ifdef WITH_NCCL
    open_gpus();
#endif
    for (int step = 0; step < STEPS; step++) {
        loss = 0;
        for (int i = 0; i < replicas; i++)
            loss += backward(model, gradients[i]) / replicas;
        average();
        for (int p = 0; p < PARAMETERS; p++)
            model[p] -= 0.1F * gradients[0][p];
    }
    /* Nodes may have different numbers of replicas, and so of samples. */
    check(distspawn_weighted_mean(job, DISTSPAWN_WORLD, &loss, 1, replicas * BATCH));
    if (distspawn_rank(job, DISTSPAWN_WORLD) == 0)
        printf("%d nodes learnt y = %.3fx + %.3f on %s; the loss is %.1e\n",
               distspawn_node_count(job), model[SLOPE], model[OFFSET],
               average == average_on_host ? "CPUs" : "GPUs", loss);
#ifdef WITH_NCCL
    distspawn_nccl_finalize(gpus);
#endif
    distspawn_finalize(job);
    return 0;
}
