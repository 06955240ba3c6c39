/* The stand-in's GPUs, as the CUDA runtime, the driver and NVML show them. */
#include "stand_in.h"

#include <driver_types.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GPUS = 4, VIRTUAL_MEMORY_ATTRIBUTE = 102, NVML_NOT_SUPPORTED = 3, P2P_NOT_SUPPORTED = 5 };

static _Thread_local int current;
static _Atomic unsigned selected;

static bool is_mode(const char *word)
{
    const char *mode = getenv("CUDA_STAND_IN");

    return mode && strcmp(mode, word) == 0;
}

/* The node's GPU behind an ordinal, or -1. */
static int find_gpu(int ordinal)
{
    static _Atomic(const char *) visible; /* getenv would weigh on the benchmark of a call */
    const char *list = visible;

    if (!list)
        visible = list = getenv("CUDA_VISIBLE_DEVICES");
    for (; list && ordinal > 0; ordinal--)
        if ((list = strchr(list, ',')))
            list++;
    return list && ordinal == 0 && *list >= '0' && *list < '0' + GPUS ? *list - '0' : -1;
}

int cudaGetDeviceCount(int *count)
{
    for (*count = 0; find_gpu(*count) >= 0;)
        ++*count;
    return *count ? 0 : cudaErrorNoDevice;
}

unsigned stand_in_contexts(void)
{
    return selected;
}

int cudaSetDevice(int device)
{
    if (find_gpu(device) < 0)
        return cudaErrorInvalidDevice;
    if (!(selected & 1U << device)) {
        if (is_mode("busy"))
            return cudaErrorDevicesUnavailable;
        selected |= 1U << device;
    }
    current = device;
    return 0;
}

int cudaGetDevice(int *device)
{
    *device = current;
    return 0;
}
ALIAS(cuCtxGetDevice, cudaGetDevice);

int cuCtxGetCurrent(long *context)
{
    *context = 1 + current;
    return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return 0;
}

int cuDeviceGetUuid(char uuid[16], int device)
{
    gethostname(memset(uuid, 0, 16), 15);
    uuid[15] = (char)find_gpu(device);
    return 0;
}

int cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    /* Only the start is written, as the struct's length depends on the caller's CUDA version. */
    memset(properties, 0, offsetof(struct cudaDeviceProp, minor) + sizeof properties->minor);
    strcpy(properties->name, "stand-in"); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
    properties->totalGlobalMem = (size_t)16 << 30;
    properties->major = 8;
    return cuDeviceGetUuid(properties->uuid.bytes, device);
}
ALIAS(cudaGetDeviceProperties_v2, cudaGetDeviceProperties);

int cudaDeviceGetPCIBusId(char *address, int size, int device)
{
    snprintf(address, size, "0000:e%d:00.0", is_mode("mig") ? 0 : find_gpu(device));
    return 0;
}

int cudaDeviceGetAttribute(int *value, int attribute)
{
    /* With virtual memory NCCL connects inside the first collective, as it does on real GPUs. */
    *value = attribute == VIRTUAL_MEMORY_ATTRIBUTE;
    if (attribute == cudaDevAttrComputeCapabilityMajor)
        *value = 8;
    if (attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin)
        *value = 1 << 20;
    return 0;
}
ALIAS(cuDeviceGetAttribute, cudaDeviceGetAttribute);

/* Without peer access, the ranks of a node meet in /dev/shm. */
int cudaDeviceCanAccessPeer(int *can)
{
    *can = 0;
    return 0;
}

/* From 12.6 on, NCCL would share host memory through the driver. */
int cudaDriverGetVersion(int *version)
{
    *version = 12040;
    return 0;
}

const char *cudaGetErrorString(int error)
{
    return error ? "the stand-in refused" : "no error";
}
ALIAS(nvmlErrorString, cudaGetErrorString);

int cuGetErrorString(int error, const char **text)
{
    *text = cudaGetErrorString(error);
    return 0;
}
ALIAS(cuGetErrorName, cuGetErrorString);

static int unsupported(void)
{
    return cudaErrorNotSupported;
}

/* NCCL asks the runtime for the driver's functions, and wants an answer for every name. */
int cudaGetDriverEntryPoint(const char *name, void **function, long flags, int *status)
{
    (void)flags;
    if (!(*function = stand_in_find(name)))
        *function = unsupported;
    if (status)
        *status = cudaDriverEntryPointSuccess;
    return 0;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, int version, long flags,
                                     int *status)
{
    (void)version;
    return cudaGetDriverEntryPoint(name, function, flags, status);
}

/* An NVML handle is a GPU's number plus one. */

int nvmlDeviceGetCount_v2(int *count)
{
    *count = GPUS;
    return 0;
}

int nvmlDeviceGetHandleByIndex(int index, long *handle)
{
    *handle = index + 1;
    return 0;
}

int nvmlDeviceGetHandleByPciBusId(const char *address, long *handle)
{
    return nvmlDeviceGetHandleByIndex(strchr(address, ':')[2] - '0', handle);
}

int nvmlDeviceGetIndex(long handle, int *index)
{
    *index = (int)handle - 1;
    return 0;
}

int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor)
{
    (void)handle;
    *major = 8;
    *minor = 0;
    return 0;
}

int nvmlDeviceGetP2PStatus(long from, long to, int capability, int *status)
{
    (void)from, (void)to, (void)capability;
    *status = P2P_NOT_SUPPORTED;
    return 0;
}

/* Recent versions of NCCL call these without looking whether they exist. */
int nvmlDeviceGetPciInfo_v3(void)
{
    return NVML_NOT_SUPPORTED;
}
ALIAS(nvmlDeviceGetCurrPcieLinkGeneration, nvmlDeviceGetPciInfo_v3);
ALIAS(nvmlDeviceGetCurrPcieLinkWidth, nvmlDeviceGetPciInfo_v3);
