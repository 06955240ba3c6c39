/* Times the copies between a rank's GPUs and the host, which a degraded PCIe link slows. */
#include "gpu/probe.h"

#include <errno.h>
#include <math.h>

#include "base/clock.h"
#include "base/macros.h"
#include "gpu/handle.h"

/* Short copies, so that some are undisturbed, but long enough to hide the latency. */
#define COPY_BYTES (4 * MIB)
#define COPIES 12

static cudaError_t time_copies(int device, void *host, double *seconds)
{
    void *memory = NULL;
    cudaError_t result;

    if ((result = cudaSetDevice(device)) || (result = cudaMalloc(&memory, COPY_BYTES)))
        return result;

    /* Without pinning the copies are slower, which is then true of this node's jobs too. */
    bool is_pinned = cudaHostRegister(host, COPY_BYTES, 0) == cudaSuccess;
    for (int i = 0; !result && i < COPIES; i++) {
        double start = clock_now();

        if (!(result = cudaMemcpy(memory, host, COPY_BYTES, cudaMemcpyHostToDevice)))
            result = cudaMemcpy(host, memory, COPY_BYTES, cudaMemcpyDeviceToHost);
        *seconds = MIN(*seconds, clock_now() - start);
    }
    if (is_pinned)
        cudaHostUnregister(host);
    cudaFree(memory);
    return result;
}

int distspawn_private_survey_gpus(const distspawn_t *ds, void *buffer, struct gpu_survey *survey)
{
    double slowest = 0;

    cudaDriverGetVersion(&survey->cuda_driver);
    ncclGetVersion(&survey->nccl);
    for (int i = 0; i < distspawn_gpu_count(ds); i++) {
        double seconds = INFINITY;

        if (time_copies(distspawn_gpu(ds, i), buffer, &seconds) != cudaSuccess) {
            cudaGetLastError();
            return -ENODEV;
        }
        slowest = MAX(slowest, seconds);
    }
    survey->bytes_per_second = slowest > 0 ? 2.0 * COPY_BYTES / slowest : 0;
    return 0;
}
