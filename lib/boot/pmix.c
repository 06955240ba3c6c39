/* Slurm's PMIx has no publish and lookup, so everything goes by put, commit, fence and get. */
#include "boot/rendezvous.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include <pmix.h>

#include "base/error.h"
#include "base/futex.h"
#include "base/text.h"

/* PMIx 5's macros call functions that 4.2 lacks under the same soname, so none is used here. */

struct session {
    pmix_proc_t self;
    char key[32];
    double timeout;
};

static int pmix_failed(pmix_status_t status, const char *what)
{
    return error_set(EIO, "PMIx cannot %s: %s", what, PMIx_Error_string(status));
}

/* PMIx 4's shared-memory store loses a rank's own data in a second Init, such as MPI_Init's. */
static void avoid_shared_store(void)
{
    const char *stores = getenv("PMIX_GDS_MODULE");

    if (stores && strncmp(stores, "ds", 2) == 0 && strstr(stores, "hash") && !PMIx_Initialized())
        setenv("PMIX_GDS_MODULE", "hash", 1);
}

static int session_open(struct session *session, const struct rank_info *rank_info)
{
    static atomic_uint sessions; /* a key can be put only once */

    avoid_shared_store();

    pmix_status_t status = PMIx_Init(&session->self, NULL, 0);

    text_format(session->key, sizeof session->key, "distspawn.1.%u", sessions++);
    session->timeout = rank_info->settings.timeout;
    if (status == PMIX_SUCCESS)
        return 0;
    /* PMIx counts itself initialized even now, but 4.2 crashes if it is finalized. */
    return error_set(ECONNREFUSED,
                     "PMIx's variables are set, but its server does not answer (%s); in a "
                     "container, mount slurmd's spool directory, or use --mpi=none --distspawn",
                     PMIx_Error_string(status));
}

static void value_free(pmix_value_t *value)
{
    if (value && value->type == PMIX_STRING)
        free(value->data.string);
    if (value && value->type == PMIX_BYTE_OBJECT)
        free(value->data.bo.bytes);
    free(value);
}

static pmix_value_t *get(const struct session *session, pmix_rank_t rank, const char *key,
                         pmix_data_type_t type)
{
    /* What a fence has not brought must fail at once, not be waited for. */
    pmix_info_t info = {.key = PMIX_IMMEDIATE, .value = {.type = PMIX_BOOL, .data.flag = true}};
    pmix_proc_t owner = session->self;
    pmix_value_t *value = NULL;

    owner.rank = rank;
    if (PMIx_Get(&owner, key, &info, 1, &value) == PMIX_SUCCESS && value->type == type)
        return value;
    value_free(value);
    return NULL;
}

static int put(const struct session *session, void *bytes, size_t size)
{
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {bytes, size}};
    pmix_status_t status = PMIx_Put(PMIX_GLOBAL, session->key, &value);

    if (status == PMIX_SUCCESS)
        status = PMIx_Commit();
    return status == PMIX_SUCCESS ? 0 : pmix_failed(status, "take our data");
}

/* Shared with PMIx's thread, which may answer after we give up. The last to leave frees it. */
struct fence {
    atomic_uint leavers;
    pmix_status_t status;
};

static void on_fence(pmix_status_t status, void *context)
{
    struct fence *fence = context;

    fence->status = status;
    if (fence->leavers++ > 0)
        free(fence);
    else
        futex_wake(&fence->leavers);
}

/* PMIX_TIMEOUT does not bound a fence across nodes, so the deadline is ours. */
static int fence_all(const struct session *session)
{
    static const pmix_info_t collect = {.key = PMIX_COLLECT_DATA,
                                        .value = {.type = PMIX_BOOL, .data.flag = true}};
    double deadline = clock_now() + session->timeout;
    struct fence *fence = calloc(1, sizeof *fence);

    if (!fence)
        return error_no_memory();

    pmix_status_t status = PMIx_Fence_nb(NULL, 0, &collect, 1, on_fence, fence);
    if (status == PMIX_SUCCESS) {
        while (fence->leavers == 0 && clock_now() < deadline)
            futex_wait(&fence->leavers, 0, 0.1);
        if (fence->leavers++ == 0)
            return error_set(ETIMEDOUT, "some rank did not reach the PMIx exchange within %g s",
                             session->timeout);
        status = fence->status;
    }
    free(fence);
    if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED)
        return pmix_failed(status, "gather the ranks (Slurm waits for PMIxTimeout at most)");
    return 0;
}

static int check_against_slurm(const struct rank_info *rank_info, int rank, int size)
{
    /* Under mpirun, Slurm's tasks are its daemons, and only a world of one in each is wrong. */
    if (rank_info->slurm_pmix ? rank == rank_info->rank && size == rank_info->size
                              : size > 1 || rank_info->size == 1)
        return 0;
    return error_set(EINVAL,
                     "PMIx makes this rank %d of %d, but it is Slurm's task %d of %d; use srun "
                     "--mpi=pmix, with the PMIx library that Slurm was built for",
                     rank, size, rank_info->rank, rank_info->size);
}

static int compare_ranks(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

static int read_neighbours(struct peer_info *peer_info, char *list, int size)
{
    for (char *item; (item = strsep(&list, ","));) {
        if (peer_info->head.rank_count == PEER_RANKS_MAX ||
            !text_to_int(item, 0, size - 1, &peer_info->ranks[peer_info->head.rank_count++]))
            return error_set(EINVAL, "PMIx's list of this node's ranks is too long or garbled");
    }
    qsort(peer_info->ranks, peer_info->head.rank_count, sizeof *peer_info->ranks, compare_ranks);
    return 0;
}

static int read_rank_info(const struct session *session, struct rank_info *rank_info,
                          struct peer_info *peer_info)
{
    pmix_value_t *size = get(session, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32);
    pmix_value_t *peers = get(session, PMIX_RANK_WILDCARD, PMIX_LOCAL_PEERS, PMIX_STRING);
    int rank = (int)session->self.rank, rc;

    if (!size || !peers || size->data.uint32 > RANKS_MAX)
        rc = error_set(EINVAL, "PMIx does not tell the job's size and this node's ranks");
    else if ((rc = check_against_slurm(rank_info, rank, (int)size->data.uint32)) == 0)
        rc = read_neighbours(peer_info, peers->data.string,
                             rank_info->size = (int)size->data.uint32);
    value_free(size);
    value_free(peers);

    rank_info->rank = rank;
    rank_info->local_id = peer_info_find(peer_info, rank);
    rank_info->local_size = peer_info->head.rank_count;
    if (!rank_info->slurm_pmix)
        rank_info->node_index = -1;
    if (rc == 0 && rank_info->local_id < 0)
        return error_set(EINVAL, "PMIx leaves rank %d out of its own node", rank);
    return rc;
}

static int put_peer_info(const struct session *session, const struct peer_info *peer_info)
{
    char *bytes = malloc(peer_info_size(&peer_info->head));

    if (!bytes)
        return error_no_memory();
    peer_info_write(bytes, peer_info);

    int rc = put(session, bytes, peer_info_size(&peer_info->head));
    free(bytes);
    return rc;
}

static int get_peer_info(const struct session *session, struct peer_table *peer_table, int leader,
                         int size)
{
    pmix_value_t *value = get(session, leader, session->key, PMIX_BYTE_OBJECT);

    if (!value) /* a fence can succeed after a rank has died */
        return error_set(ECONNRESET, "rank %d died before the PMIx exchange", leader);

    int rc = peer_table_read(peer_table, value->data.bo.bytes, value->data.bo.size, size);
    value_free(value);
    return rc;
}

/* The lowest rank that is on no card yet leads a node, so there is one get for each node. */
static int get_all_peer_info(const struct session *session, struct peer_table *peer_table, int size)
{
    bool *known = calloc(size, sizeof *known);
    int rc = known ? 0 : error_no_memory();

    for (int rank = 0; rc == 0 && rank < size; rank++) {
        if (known[rank] || (rc = get_peer_info(session, peer_table, rank, size)) < 0)
            continue;

        const struct peer_info *peer_info = &peer_table->entries[peer_table->count - 1];
        for (int i = 0; i < peer_info->head.rank_count; i++)
            known[peer_info->ranks[i]] = true;
    }
    free(known);
    return rc;
}

static int exchange(const struct session *session, struct peer_table *peer_table,
                    struct rank_info *rank_info, peer_info_maker *make, void *context)
{
    int32_t ranks[PEER_RANKS_MAX];
    struct peer_info peer_info = {.ranks = ranks};
    int rc = read_rank_info(session, rank_info, &peer_info);

    if (rc < 0 || rank_info->size == 1)
        return rc;
    if (rank_info->local_id == 0) {
        make(&peer_info, rank_info, context);
        rc = put_peer_info(session, &peer_info);
    }
    if (rc < 0 || (rc = fence_all(session)) < 0)
        return rc;
    return rank_info->local_id == 0 ? get_all_peer_info(session, peer_table, rank_info->size)
                                    : get_peer_info(session, peer_table, ranks[0], rank_info->size);
}

int pmix_exchange(struct peer_table *peer_table, struct rank_info *rank_info, peer_info_maker *make,
                  void *context)
{
    struct session session;
    int rc = session_open(&session, rank_info);

    if (rc < 0)
        return rc;
    rc = exchange(&session, peer_table, rank_info, make, context);
    PMIx_Finalize(NULL, 0);
    return rc;
}

static int get_shared(const struct session *session, void *bytes, size_t size)
{
    pmix_value_t *value = get(session, 0, session->key, PMIX_BYTE_OBJECT);
    bool whole = value && value->data.bo.size == size;

    if (whole)
        memcpy(bytes, value->data.bo.bytes, size);
    value_free(value);
    return whole ? 0 : error_set(ECONNRESET, "rank 0 died before the PMIx exchange");
}

int pmix_share(const struct rank_info *rank_info, void *bytes, size_t size)
{
    struct session session;
    int rc = session_open(&session, rank_info);

    if (rc < 0)
        return rc;
    if (rank_info->rank == 0)
        rc = put(&session, bytes, size);
    if (rc == 0)
        rc = fence_all(&session);
    if (rc == 0 && rank_info->rank != 0)
        rc = get_shared(&session, bytes, size);
    PMIx_Finalize(NULL, 0);
    return rc;
}
