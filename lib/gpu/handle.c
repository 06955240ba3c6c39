#include "gpu/handle.h"

#include <stdio.h>
#include <stdlib.h>

static void select_quietly(int device)
{
    if (cudaSetDevice(device) != cudaSuccess)
        cudaGetLastError();
}

/*
 * A thread that has never chosen is on device 0, which is usually another rank's GPU. NCCL selects
 * the caller's device again after each call, and that would make a context there. So such a thread
 * is moved to this task's first GPU.
 */
int group_enter(const distspawn_nccl_t *group)
{
    int device;

    if (cudaGetDevice(&device) != cudaSuccess) {
        cudaGetLastError();
        return -1;
    }
    if (group->count == 0)
        return -1;
    if (device == 0 && group->members[0].device != 0)
        select_quietly(device = group->members[0].device);
    return device;
}

void group_leave(int device)
{
    if (device >= 0)
        select_quietly(device);
}

void group_record_failure(distspawn_nccl_t *group, int rc)
{
    struct watchdog *watchdog = &group->watchdog;

    if (atomic_exchange(&watchdog->is_failing, true))
        return;
    snprintf(watchdog->failure_text, sizeof watchdog->failure_text, "%s", distspawn_last_error());
    watchdog->failure = rc;
}

int group_check_failure(const distspawn_nccl_t *group)
{
    int rc = group->watchdog.failure;

    return rc < 0 ? distspawn_private_error(-rc, "%s", group->watchdog.failure_text) : 0;
}

void group_release(distspawn_nccl_t *group)
{
    if (--group->references > 0)
        return;
    distspawn_private_release(group->ds);
    free(group->ids);
    free(group);
}
