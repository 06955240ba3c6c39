/* Turning CUDA's and NCCL's errors into ours, and waiting for a task's GPUs with a deadline. */
#include "gpu/handle.h"

#include <errno.h>
#include <sched.h>

#include "base/wait_timer.h"

#define SPIN_SECONDS 1e-3
#define NAP_SECONDS 50e-6
#define LONG_NAP_SECONDS 1e-3
#define WATCH_SECONDS 0.1

static int blame(const distspawn_nccl_t *group, const struct member *member, const char *doing,
                 const char *cause, const char *detail)
{
    return distspawn_private_error(EIO, "rank %d cannot %s on GPU %d: %s%s%s",
                                   distspawn_private_job_rank(group->ds), doing, member->device,
                                   cause, *detail ? ": " : "", detail);
}

int member_cuda(const distspawn_nccl_t *group, const struct member *member, const char *doing,
                cudaError_t result)
{
    if (result == cudaSuccess)
        return 0;
    cudaGetLastError(); /* or the program would take it for one of its own */
    return blame(group, member, doing, cudaGetErrorString(result), "");
}

int member_nccl(const distspawn_nccl_t *group, const struct member *member, const char *doing,
                ncclResult_t result)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return 0;
    return blame(group, member, doing, ncclGetErrorString(result), ncclGetLastError(NULL));
}

int member_select(const distspawn_nccl_t *group, const struct member *member)
{
    return member_cuda(group, member, "start working", cudaSetDevice(member->device));
}

static int poll_members(const distspawn_nccl_t *group, busy_test *is_busy, const void *context,
                        const char *what)
{
    struct wait_timer timer = {0};
    double next_watch = WATCH_SECONDS;

    for (;;) {
        int busy = 0, rc = 0;

        /* All are asked each time, as one may fail while another waits for it. */
        for (int i = 0; rc >= 0 && i < group->count; i++)
            busy += (rc = is_busy(group, i, context));
        if (rc < 0 || busy == 0)
            return rc;

        double waited = wait_timer_read(&timer);
        if (waited > next_watch) {
            if ((rc = distspawn_private_watch(group->ds)) < 0)
                return rc;
            next_watch = waited + WATCH_SECONDS;
        }
        if (waited > distspawn_private_timeout(group->ds))
            return distspawn_private_error(
                ETIMEDOUT,
                "%s did not finish on rank %d within the timeout; NCCL_DEBUG=INFO may show why",
                what, distspawn_private_job_rank(group->ds));
        if (waited < SPIN_SECONDS)
            sched_yield();
        else
            clock_sleep(waited < WATCH_SECONDS ? NAP_SECONDS : LONG_NAP_SECONDS);
    }
}

int group_await(const distspawn_nccl_t *group, busy_test *is_busy, const void *context,
                const char *what)
{
    distspawn_private_mark_wait(group->ds, true);

    int rc = poll_members(group, is_busy, context, what);
    distspawn_private_mark_wait(group->ds, false);
    return rc;
}
