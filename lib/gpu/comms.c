/* The life of a task's communicators: one for each of its GPUs, all non-blocking. */
#include "gpu/group.h"

#include <errno.h>
#include <stdlib.h>

#include "base/macros.h"

#define RANKS_PER_ROOT 128
#define SCALABLE_VERSION 22300

/* Weak, since the NCCL that is loaded may be older or newer than the header. */
/* NOLINTNEXTLINE(readability-redundant-declaration) */
__attribute__((weak)) ncclResult_t ncclCommInitRankScalable(ncclComm_t *, int, int, int,
                                                            ncclUniqueId *, ncclConfig_t *);

/* NCCL gives each root a run of ranks. The task that holds the first of a run makes its id. */
static int make_root_ids(const distspawn_nccl_t *group, ncclUniqueId *ids, int roots)
{
    int rc = 0;

    for (int root = 0; rc == 0 && root < roots; root++) {
        int index = root * (group->size / roots) + MIN(root, group->size % roots) - group->first;

        if (index >= 0 && index < group->count)
            rc = member_nccl(group, &group->members[index], "make an NCCL id",
                             ncclGetUniqueId(&ids[root]));
    }
    /* All but its maker hold zeros for an id, so a sum spreads them. */
    return rc < 0 ? rc
                  : distspawn_allreduce(group->ds, group->scope, ids, ids,
                                        roots * sizeof *ids / sizeof(int32_t), DISTSPAWN_I32,
                                        DISTSPAWN_SUM);
}

static int join(distspawn_nccl_t *group, ncclUniqueId *ids, int roots)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    int rc = 0;

    config.blocking = 0;
    ncclGroupStart();
    for (int i = 0; rc == 0 && i < group->count; i++) {
        struct member *member = &group->members[i];
        int rank = group->first + i;

        if ((rc = member_select(group, member)) == 0)
            rc = member_nccl(group, member, "set up NCCL",
                             roots > 1 ? ncclCommInitRankScalable(&member->comm, group->size, rank,
                                                                  roots, ids, &config)
                                       : ncclCommInitRankConfig(&member->comm, group->size, *ids,
                                                                rank, &config));
    }
    return comms_end_group(group, rc, "NCCL's set-up");
}

int comms_create(distspawn_nccl_t *group)
{
    bool is_scalable = group->version >= SCALABLE_VERSION && ncclCommInitRankScalable;
    int roots = is_scalable ? howmany(group->size, RANKS_PER_ROOT) : 1;
    ncclUniqueId *ids = calloc(roots, sizeof *ids);

    if (!ids)
        return distspawn_private_error(ENOMEM, "out of memory");

    int rc = roots > 1 ? make_root_ids(group, ids, roots)
                       : distspawn_nccl_unique_id(group->ds, group->scope, ids);
    if (rc == 0)
        rc = join(group, ids, roots);
    free(ids);
    return rc;
}

int comms_is_busy(const distspawn_nccl_t *group, int index, const void *context)
{
    const struct member *member = &group->members[index];
    ncclResult_t state = ncclSuccess;
    ncclResult_t result = member->comm ? ncclCommGetAsyncError(member->comm, &state) : ncclSuccess;
    int rc = member_nccl(group, member, "go on with NCCL", result == ncclSuccess ? state : result);

    (void)context;
    return rc < 0 ? rc : state == ncclInProgress;
}

int comms_end_group(distspawn_nccl_t *group, int rc, const char *what)
{
    ncclResult_t result = ncclGroupEnd();

    if (rc == 0)
        rc = member_nccl(group, group->members, "start NCCL's work", result);
    return rc < 0 ? rc : group_await(group, comms_is_busy, NULL, what);
}

/* In a group, as one of a thread's communicators may otherwise wait for the next. */
static void release(distspawn_nccl_t *group, ncclResult_t (*how)(ncclComm_t))
{
    if (!group->members[0].comm)
        return;
    ncclGroupStart();
    for (struct member *member = group->members; member < group->members + group->count; member++) {
        if (member->comm)
            how(member->comm);
        member->comm = NULL;
    }
    ncclGroupEnd();
}

void comms_abort(distspawn_nccl_t *group)
{
    release(group, ncclCommAbort);
}

/* Destroying alone would wait for queued work with no deadline. */
void comms_destroy(distspawn_nccl_t *group)
{
    if (!group->members[0].comm)
        return;

    int rc = distspawn_private_watch(group->ds);
    if (rc == 0 && (rc = group_await(group, comms_is_busy, NULL, "NCCL's last call")) == 0) {
        ncclGroupStart();
        for (struct member *member = group->members;
             rc == 0 && member < group->members + group->count; member++)
            rc = member_nccl(group, member, "finalize NCCL", ncclCommFinalize(member->comm));
        rc = comms_end_group(group, rc, "NCCL's last work");
    }
    release(group, rc == 0 ? ncclCommDestroy : ncclCommAbort);
}
