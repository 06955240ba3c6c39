#include "coll/ucx.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "base/env.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"
#include "config.h"
#include "net/network.h"

#define LIBRARY "libucp.so.0"

struct ucx ucx;

/* Never unloaded: UCX may have patched mmap. */
static int load(void)
{
    static bool loaded;
    static const char *const paths[] = {UCX_PREFIX "/lib/" LIBRARY, UCX_PREFIX "/lib64/" LIBRARY,
                                        LIBRARY};
    void *library = NULL;

    if (loaded)
        return 0;
    for (int i = *UCX_PREFIX ? 0 : LENGTH(paths) - 1; i < LENGTH(paths) && !library; i++)
        library = dlopen(paths[i], RTLD_NOW);
    if (!library)
        return error_set(ENOTSUP, "a job on several nodes needs UCX (Debian: libucx0): %s",
                         dlerror());
#define UCX_FIND(name)                                  \
    if (!(*(void **)&ucx.name = dlsym(library, #name))) \
        return error_set(ENOTSUP, "this UCX lacks " #name "; install 1.10 or later");
    UCX_FUNCTIONS(UCX_FIND)
    loaded = true;
    return 0;
}

static int create(ucp_context_h *context, ucp_worker_h *worker)
{
    ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    ucp_worker_params_t threading = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                     .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucs_status_t status =
        ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, NULL, context);

    if (status == UCS_OK &&
        (status = ucx.ucp_worker_create(*context, &threading, worker)) != UCS_OK)
        ucx.ucp_cleanup(*context);
    if (status != UCS_OK)
        return error_set(ENETDOWN,
                         "UCX cannot start (%s); check UCX_TLS and UCX_NET_DEVICES, and set "
                         "UCX_LOG_LEVEL=warn to see more",
                         ucx.ucs_status_string(status));
    return 0;
}

/* The user's own settings win over these. */
static const char *const usual_settings[] = {
    "UCX_HANDLE_ERRORS=none", /* no signal handlers */
    "UCX_DEBUG_SIGNO=0",
    "UCX_LOG_LEVEL=fatal", /* no printing */
    "UCX_VFS_ENABLE=n",
    "UCX_TLS=^sm,cuda,rocm", /* host memory between hosts, and nothing left in /dev/shm */
    "UCX_TCP_CONN_NB=y",     /* connecting must not outlast our deadline */
    /* Room for a piggybacked vector and its header. Larger segments stall on socket buffers. */
    "UCX_TCP_TX_SEG_SIZE=66K",
    "UCX_TCP_RX_SEG_SIZE=66K",
};

int ucx_open(ucp_context_h *context, ucp_worker_h *worker)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static char devices[UCX_DEVICES_MAX + 32];
    const char *settings[LENGTH(usual_settings) + 3];
    int count = LENGTH(usual_settings);
    char list[UCX_DEVICES_MAX];
    struct env_swap swap;

    pthread_mutex_lock(&lock);
    network_list_ucx_devices(list);
    text_format(devices, sizeof devices, "UCX_NET_DEVICES=%s", list);
    memcpy(settings, usual_settings, sizeof usual_settings);
    settings[count++] = devices;
    /* With no RDMA port, a rendezvous saves no copy and costs a round trip. */
    if (!strchr(list, ':')) {
        settings[count++] = "UCX_ZCOPY_THRESH=16K";
        settings[count++] = "UCX_RNDV_THRESH=inf";
    }

    int rc = env_add_defaults(&swap, settings, count);
    if (rc == 0) {
        if ((rc = load()) == 0)
            rc = create(context, worker);
        env_restore(&swap);
    }
    pthread_mutex_unlock(&lock);
    return rc;
}
