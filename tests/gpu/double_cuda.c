#include "double.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { DEVICES_MAX = 64, REGIONS_MAX = 1024, PINNED = -1, LAG_MICROSECONDS = 100 };

struct work {
    cudaHostFn_t function;
    void *argument;
};

struct CUstream_st {
    int device;
    int pipe[2]; /* of work */
    atomic_long queued, done;
};

/* A point in a stream. */
struct CUevent_st {
    int device;
    cudaStream_t stream;
    long queued;
};

static struct region {
    const char *start;
    size_t bytes;
    int device; /* or PINNED */
} regions[REGIONS_MAX];

static cudaStream_t default_streams[DEVICES_MAX];
static _Thread_local cudaStream_t thread_streams[DEVICES_MAX];
static _Thread_local int current;

/* Finds a device's entry in CUDA_VISIBLE_DEVICES. */
static const char *entry_of(int device)
{
    const char *entry = getenv("CUDA_VISIBLE_DEVICES");

    for (; entry && device > 0; device--)
        if ((entry = strchr(entry, ',')))
            entry++;
    return entry && *entry && device == 0 ? entry : NULL;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    for (*count = 0; entry_of(*count);)
        ++*count;
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = double_word("old-driver") ? 11080 : 12020;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = current;
    return cudaGetDeviceCount(&(int){0});
}

static bool is_this_tasks(int device)
{
    const char *own = getenv("DISTSPAWN_GPUS");
    char list[256], entry[16];

    snprintf(list, sizeof list, ",%s,", own ? own : "");
    snprintf(entry, sizeof entry, ",%d,", device);
    return !own || strstr(list, entry);
}

cudaError_t cudaSetDevice(int device)
{
    cudaError_t result = cudaGetDeviceCount(&(int){0});

    if (result != cudaSuccess || !entry_of(device))
        return result ? result : cudaErrorInvalidDevice;
    RULE(is_this_tasks(device), "a context was made on another task's GPU");
    current = device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    const char *entry = entry_of(device);

    if (!entry)
        return cudaErrorInvalidDevice;
    *prop = (struct cudaDeviceProp){.name = "test double"};
    gethostname(prop->uuid.bytes, 8);
    snprintf(prop->uuid.bytes + 8, 8, "%.*s", (int)strcspn(entry, ","), entry);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    snprintf(pciBusId, len, "FFFF:%02lX:00.0", strtol(entry_of(device), NULL, 10));
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

static struct region *find_region(const void *pointer, size_t bytes)
{
    const char *start = pointer;

    for (struct region *region = regions; region < regions + REGIONS_MAX; region++)
        if (start >= region->start && start + bytes <= region->start + region->bytes)
            return region;
    return NULL;
}

static cudaError_t add_region(const void *start, size_t bytes, int device)
{
    struct region *vacant = find_region(NULL, 0);

    RULE(vacant, "too many allocations");
    *vacant = (struct region){start, bytes, device};
    return cudaSuccess;
}

/* The caller gets the first half, which is out of bounds. The data is in the second. */
cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    size = (size / 4096 + 1) * 4096;
    *devPtr = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    RULE(*devPtr != MAP_FAILED && mprotect(*devPtr, size, PROT_NONE) == 0, "out of memory");
    return add_region(*devPtr, size, current);
}

void *double_reach(const void *pointer, size_t bytes, int device)
{
    const struct region *region = find_region(pointer, bytes);

    RULE(region && region->device == device, "a buffer is not in the memory of the GPU in use");
    return (char *)pointer + region->bytes;
}

cudaError_t cudaFree(void *devPtr)
{
    if (devPtr) {
        struct region *region = find_region(devPtr, 1);

        RULE(region && region->start == devPtr, "cudaFree of what cudaMalloc did not give");
        munmap(devPtr, 2 * region->bytes);
        *region = (struct region){0};
    }
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags)
{
    (void)flags;
    return add_region(ptr, size, PINNED);
}

cudaError_t cudaHostUnregister(void *ptr)
{
    struct region *region = find_region(ptr, 1);

    RULE(region && region->device == PINNED, "cudaHostUnregister of memory that is not pinned");
    *region = (struct region){0};
    return cudaSuccess;
}

static void *serve(void *argument)
{
    cudaStream_t stream = argument;

    for (struct work work; read(stream->pipe[0], &work, sizeof work) == sizeof work;
         stream->done++) {
        usleep(LAG_MICROSECONDS); /* so that a caller who fails to wait is caught */
        work.function(work.argument);
    }
    close(stream->pipe[0]);
    return NULL;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    cudaStream_t stream = double_copy(&(struct CUstream_st){.device = current}, sizeof *stream);
    pthread_t thread;

    (void)flags;
    RULE(pipe(stream->pipe) == 0 && pthread_create(&thread, NULL, serve, stream) == 0, "no thread");
    pthread_detach(thread);
    *pStream = stream;
    return cudaSuccess;
}

/* The struct stays, since events may refer to it. */
cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    close(stream->pipe[1]);
    stream->pipe[1] = -1;
    return cudaSuccess;
}

static cudaStream_t resolve(cudaStream_t stream)
{
    if (stream && stream != cudaStreamPerThread)
        return stream;

    cudaStream_t *implicit = stream ? &thread_streams[current] : &default_streams[current];
    if (!*implicit)
        cudaStreamCreateWithFlags(implicit, 0);
    return *implicit;
}

void double_queue(cudaStream_t stream, int device, cudaHostFn_t function, void *argument)
{
    struct work work = {function, argument};

    stream = resolve(stream);
    RULE(stream->device == device, "a stream is not of the current device, or the communicator's");
    stream->queued++;
    RULE(write(stream->pipe[1], &work, sizeof work) == sizeof work, "a destroyed stream was used");
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData)
{
    double_queue(stream, current, fn, userData);
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    return resolve(stream)->done == resolve(stream)->queued ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    while (cudaStreamQuery(stream) != cudaSuccess)
        usleep(LAG_MICROSECONDS);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    (void)flags;
    *event = double_copy(&(struct CUevent_st){.device = current}, sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    event->stream = resolve(stream);
    event->queued = event->stream->queued;
    return event->device == event->stream->device ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return !event->stream || event->stream->done >= event->queued ? cudaSuccess : cudaErrorNotReady;
}

static void await_event(void *event)
{
    while (cudaEventQuery(event) != cudaSuccess)
        usleep(LAG_MICROSECONDS);
    free(event);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    (void)flags;
    return cudaLaunchHostFunc(stream, await_event, double_copy(event, sizeof *event));
}

struct transfer {
    void *to;
    const void *from;
    size_t bytes;
};

static void transfer(void *argument)
{
    struct transfer *what = argument;

    memcpy(what->to, what->from, what->bytes);
    if (double_word("slow"))
        usleep(what->bytes / 200);
    free(what);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    bool is_up = kind == cudaMemcpyHostToDevice;
    struct transfer what = {is_up ? double_reach(dst, count, current) : dst,
                            is_up ? src : double_reach(src, count, current), count};

    cudaLaunchHostFunc(stream, transfer, double_copy(&what, sizeof what));
    /* Only pinned memory is copied in the background. */
    return find_region(is_up ? src : dst, count) ? cudaSuccess : cudaStreamSynchronize(stream);
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind)
{
    cudaMemcpyAsync(dst, src, count, kind, NULL);
    return cudaStreamSynchronize(NULL);
}
