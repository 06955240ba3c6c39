/* The stand-in's memory, streams, kernels and graphs. Device memory is host memory. */
#include "stand_in.h"

#include <driver_types.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PAGE = 4096, FLAGS_MAX = 64, QUEUE_DEPTH = 256 };

/* NCCL's kernels watch an abort flag, which is the only pinned allocation of four bytes. */
static _Atomic uint32_t abort_flags[FLAGS_MAX];
static atomic_uint flag_count;
static atomic_bool is_stalled;
static atomic_int stalled_kernels;
static _Thread_local int launches;

int cudaMalloc(void **memory, size_t bytes)
{
    return posix_memalign(memory, PAGE, bytes) ? cudaErrorMemoryAllocation : 0;
}
ALIAS(cudaMallocAsync, cudaMalloc);
ALIAS(cudaMallocFromPoolAsync, cudaMalloc);
ALIAS(cuMemAddressReserve, cudaMalloc);

int cudaHostAlloc(void **memory, size_t bytes)
{
    if (bytes != sizeof *abort_flags)
        return cudaMalloc(memory, bytes);
    *memory = &abort_flags[flag_count++ % FLAGS_MAX];
    return 0;
}
ALIAS(cudaMallocHost, cudaHostAlloc);

int cudaFree(void *memory)
{
    if ((uintptr_t)memory - (uintptr_t)abort_flags >= sizeof abort_flags)
        free(memory);
    return 0;
}
ALIAS(cudaFreeAsync, cudaFree);
ALIAS(cudaFreeHost, cudaFree);
ALIAS(cuMemAddressFree, cudaFree);

int cudaMemcpy(void *to, const void *from, size_t bytes)
{
    memmove(to, from, bytes);
    return 0;
}
ALIAS(cudaMemcpyAsync, cudaMemcpy);

int cudaMemset(void *to, int byte, size_t bytes)
{
    memset(to, byte, bytes);
    return 0;
}
ALIAS(cudaMemsetAsync, cudaMemset);

int cudaHostGetDevicePointer(void **device, void *host)
{
    *device = host;
    return 0;
}

int cudaGetDevice(int *device);

int cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, void *pointer)
{
    attributes->type = cudaMemoryTypeDevice;
    attributes->devicePointer = pointer;
    attributes->hostPointer = NULL;
    return cudaGetDevice(&attributes->device);
}

int cuMemGetAllocationGranularity(size_t *bytes)
{
    *bytes = PAGE;
    return 0;
}

int cuMemGetAddressRange(void **base, size_t *bytes, void *memory)
{
    if (base)
        *base = memory;
    if (bytes)
        *bytes = PAGE;
    return 0;
}

/* Slices of one GPU share memory. No kernel will read it, so the importer gets some of its own. */
int cuMemExportToShareableHandle(int *fd)
{
    *fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return 0;
}

static int make_handle(long *handle)
{
    static atomic_long next = 16; /* past the default streams */

    *handle = next++;
    return 0;
}
ALIAS(cudaEventCreate, make_handle);
ALIAS(cudaEventCreateWithFlags, make_handle);
ALIAS(cudaGetFuncBySymbol, make_handle);
ALIAS(cudaGraphAddEventRecordNode, make_handle);
ALIAS(cudaGraphAddEventWaitNode, make_handle);
ALIAS(cudaGraphAddHostNode, make_handle);
ALIAS(cudaGraphAddKernelNode, make_handle);
ALIAS(cudaMemPoolCreate, make_handle);
ALIAS(cudaStreamCreate, make_handle);
ALIAS(cudaStreamCreateWithFlags, make_handle);
ALIAS(cuMemCreate, make_handle);
ALIAS(cuMemImportFromShareableHandle, make_handle);
ALIAS(cuMemRetainAllocationHandle, make_handle);

int cudaFuncGetAttributes(struct cudaFuncAttributes *attributes)
{
    attributes->sharedSizeBytes = attributes->localSizeBytes = 0;
    return 0;
}

void stand_in_stall(void)
{
    stand_in_restore_proxy(); /* so that it waits on its sockets, as in a real hang */
    is_stalled = true;
}

int stand_in_launches(void)
{
    return launches;
}

/* A stalled kernel holds up every stream. */
int cudaStreamQuery(void)
{
    bool is_running = stalled_kernels > 0;

    for (int i = 0; is_running && i < FLAGS_MAX; i++)
        is_running = !abort_flags[i];
    return is_running ? cudaErrorNotReady : 0;
}

int cudaStreamSynchronize(void)
{
    while (cudaStreamQuery() != 0)
        usleep(1000);
    return 0;
}
ALIAS(cudaDeviceSynchronize, cudaStreamSynchronize);

/* As on a GPU, a launch blocks while the queue is full. */
int cuLaunchKernel(void)
{
    launches++;
    return is_stalled && ++stalled_kernels > QUEUE_DEPTH ? cudaStreamSynchronize() : 0;
}
ALIAS(cuLaunchKernelEx, cuLaunchKernel);
ALIAS(cudaLaunchKernel, cuLaunchKernel);
ALIAS(cudaLaunchKernelExC, cuLaunchKernel);

/* There is one graph. It captures every stream, and only keeps the objects that it is given. */
struct object {
    void (*destroy)(void *data);
    void *data;
    struct object *next;
};

static struct object *objects;
static atomic_int is_capturing;

int cudaStreamBeginCapture(void)
{
    is_capturing = true;
    return 0;
}

int cudaStreamEndCapture(long stream, void **graph)
{
    (void)stream;
    is_capturing = false;
    *graph = &objects;
    return 0;
}

int cudaStreamGetCaptureInfo(long stream, int *status, long *id, void **graph)
{
    (void)stream;
    *status = is_capturing;
    if (id)
        *id = 1;
    if (graph)
        *graph = &objects;
    return 0;
}
ALIAS(cudaStreamGetCaptureInfo_v2, cudaStreamGetCaptureInfo);
ALIAS(cudaStreamGetCaptureInfo_v3, cudaStreamGetCaptureInfo);

int cudaStreamIsCapturing(long stream, int *status)
{
    return cudaStreamGetCaptureInfo(stream, status, NULL, NULL);
}

int cudaLaunchHostFunc(long stream, void (*function)(void *), void *data)
{
    (void)stream;
    if (!is_capturing)
        function(data);
    return 0;
}

int cudaUserObjectCreate(struct object **made, void *data, void (*destroy)(void *))
{
    if (!(*made = malloc(sizeof **made)))
        return cudaErrorMemoryAllocation;
    **made = (struct object){destroy, data, objects};
    objects = *made;
    return 0;
}

int cudaGraphDestroy(void)
{
    for (struct object *object; (object = objects); free(object)) {
        objects = object->next;
        object->destroy(object->data);
    }
    return 0;
}

static int succeed(void)
{
    return 0;
}
ALIAS(cudaDeviceSetLimit, succeed);
ALIAS(cudaEventDestroy, succeed);
ALIAS(cudaEventQuery, succeed);
ALIAS(cudaEventRecord, succeed);
ALIAS(cudaEventSynchronize, succeed);
ALIAS(cudaFuncSetAttribute, succeed);
ALIAS(cudaGetLastError, succeed);
ALIAS(cudaGraphAddDependencies, succeed);
ALIAS(cudaGraphAddDependencies_v2, succeed);
ALIAS(cudaGraphRetainUserObject, succeed);
ALIAS(cudaHostRegister, succeed);
ALIAS(cudaHostUnregister, succeed);
ALIAS(cudaMemPoolDestroy, succeed);
ALIAS(cudaMemPoolSetAttribute, succeed);
ALIAS(cudaStreamDestroy, succeed);
ALIAS(cudaStreamUpdateCaptureDependencies, succeed);
ALIAS(cudaStreamUpdateCaptureDependencies_v2, succeed);
ALIAS(cudaStreamWaitEvent, succeed);
ALIAS(cudaThreadExchangeStreamCaptureMode, succeed);
ALIAS(cuCtxSetCurrent, succeed);
ALIAS(cuMemMap, succeed);
ALIAS(cuMemRelease, succeed);
ALIAS(cuMemSetAccess, succeed);
ALIAS(cuMemUnmap, succeed);
ALIAS(nvmlInit_v2, succeed);
