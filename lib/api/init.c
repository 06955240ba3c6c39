/*
 * Joining and leaving a job. A rank reads its launcher's variables, exchanges peer info with the
 * others, and maps its node's shared segment. A node's leader also prepares the transport.
 */
#include "api/job.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/private.h"
#include "base/text.h"
#include "boot/rendezvous.h"
#include "control/notice.h"
#include "net/listener.h"
#include "topo/visible.h"

/* All ranks were alive at the rendezvous, so one that takes longer than this to attach is dead. */
#define ATTACH_SECONDS 30

struct start {
    distspawn_t *ds;
    struct listener *segment_socket;
    char failure[ERROR_MAX];
};

/* A leader's failure is sent in its peer info, so that the others learn of it and do not wait. */
static void make_peer_info(struct peer_info *peer_info, const struct rank_info *rank_info,
                           void *context)
{
    struct start *start = context;
    const void *address = NULL;
    size_t size = 0;
    int rc = node_listen(&start->segment_socket, &peer_info->head);

    if (rc == 0 && rank_info->local_size != rank_info->size) {
        rc = transport_open(&start->ds->comm.internode.transport, &address, &size);
        /* The job may turn out to fit on one node. If not, connect_nodes reports this. */
        if (rc == -ENOTSUP && rank_info->local_size == 0)
            rc = 0;
    }
    if (rc < 0) {
        text_copy(start->failure, sizeof start->failure, error_text());
        address = start->failure;
        size = strlen(start->failure);
    }
    peer_info->address = (char *)address;
    peer_info->head.address_size = (int32_t)size;
    peer_info->head.status = rc;
    peer_info->head.node_index = rank_info->node_index;
    gethostname(peer_info->head.name, sizeof peer_info->head.name - 1);
}

static int connect_nodes(struct communicator *comm)
{
    struct internode *internode = &comm->internode;

    if (comm->peer_table.count == 1) {
        transport_close(internode->transport, 0);
        internode->transport = NULL;
        return 0;
    }
    for (int index = 0; index < comm->peer_table.count; index++)
        if (comm->peer_table.entries[index].head.address_size == 0)
            return error_set(ENOTSUP,
                             "the job spans nodes, but %s has no UCX, or a LOCAL_WORLD_SIZE that "
                             "is the whole job",
                             comm->peer_table.entries[index].head.name);
    internode->peer_table = &comm->peer_table;
    internode->hypercube = hypercube_of(comm->node.segment->index, comm->peer_table.count);
    internode->scratch = aligned_alloc(4096, INTERNODE_CHUNK_BYTES);
    return internode->scratch
               ? transport_start(internode->transport, &comm->peer_table, &comm->node)
               : error_no_memory();
}

static int lead_node(struct communicator *comm, struct listener *segment_socket,
                     const struct rank_info *rank_info)
{
    struct node *node = &comm->node;
    int table_rc =
        peer_table_complete(&comm->peer_table, rank_info->size); /* this sorts the table */
    int index = peer_table_find(&comm->peer_table, rank_info->rank);

    node->peer_info = &comm->peer_table.entries[index];
    if (!segment_socket || node->peer_info->head.status < 0)
        return table_rc;

    /* Create the segment even if the table is wrong: it carries the error to the node's ranks. */
    int rc = node_create(node, segment_socket);
    if (rc < 0 || table_rc < 0)
        return rc < 0 ? rc : table_rc;
    node->segment->index = index;
    node->segment->count = comm->peer_table.count;
    return connect_nodes(comm);
}

static int create_communicator(struct communicator *comm, struct listener *segment_socket,
                               const struct rank_info *rank_info)
{
    struct node *node = &comm->node;
    int index = peer_table_find(&comm->peer_table, rank_info->rank), rc;

    if (index < 0 ||
        peer_info_find(&comm->peer_table.entries[index], rank_info->rank) != rank_info->local_id)
        return error_set(EPROTO, "the rendezvous has left this rank out");
    node->peer_info = &comm->peer_table.entries[index];
    node->me = rank_info->local_id;
    node->size = node->peer_info->head.rank_count;
    node->spins = 1;
    node->timeout = MIN(rank_info->settings.timeout, ATTACH_SECONDS);
    if (node->me == 0)
        rc = lead_node(comm, segment_socket, rank_info);
    else if ((rc = peer_info_check(node->peer_info)) == 0)
        rc = node_fetch(node);
    if (rc < 0 || (rc = node_await_joined(node)) < 0)
        return rc;
    node->timeout = rank_info->settings.timeout;
    comm->node_index = node->segment->index;
    comm->node_count = node->segment->count;
    comm->sources = calloc(node->size, sizeof *comm->sources);
    return comm->sources ? 0 : error_no_memory();
}

static int join_other_ranks(distspawn_t *ds)
{
    struct rank_info *rank_info = &ds->rank_info;
    struct start start = {.ds = ds};
    int rc = 0, notice = -1;

    counter_open(&ds->counter, rank_info->size > 1);
    counter_mark(&ds->counter, true);
    /* The supervisor can then tell that we wait for a rank which has exited. */
    if (rank_info->from_our_launcher && rank_info->size > 1)
        notice = notice_send(
            (struct notice){NOTICE_RENDEZVOUS, rank_info->rank, .value = rank_info->size});
    if (rank_info->settings.rendezvous == RENDEZVOUS_PMIX)
        rc = pmix_exchange(&ds->comm.peer_table, rank_info, make_peer_info, &start);
    else if (rank_info->size > 1)
        rc = tcp_exchange(&ds->comm.peer_table, rank_info, make_peer_info, &start);
    fd_close(&notice);
    if (rc == 0 && rank_info->size > 1)
        rc = create_communicator(&ds->comm, start.segment_socket, rank_info);
    listener_destroy(start.segment_socket);
    counter_mark(&ds->counter, false);
    return rc < 0 ? job_fail(ds, rc) : 0;
}

static int count_visible_gpus(void)
{
    struct visible visible;
    struct gpu_access access;
    struct gpu_list driver;

    if (visible_read(&visible, &process_env, NULL) < 0 || visible.listed || getenv("SLURM_JOB_ID"))
        return visible.count;
    driver_list_gpus(&driver);
    driver_check_access(&driver, &access);
    return driver.count - __builtin_popcountll(access.denied);
}

static int find_gpus(distspawn_t *ds)
{
    const char *list = ds->rank_info.from_our_launcher ? getenv("DISTSPAWN_GPUS") : NULL;
    struct idset ordinals;

    if (!list) { /* as the plugin would have it: task i drives GPU i */
        int visible = count_visible_gpus();

        ds->gpu_count = visible > 0;
        ds->gpus[0] = visible > 0 ? ds->rank_info.local_id % visible : 0;
        return 0;
    }
    if (!idset_parse(&ordinals, list))
        return error_set(EINVAL, "DISTSPAWN_GPUS is '%.100s', not a list such as 0,1", list);
    for (int ordinal = 0; ordinal < GPUS_MAX; ordinal++)
        if (idset_has(&ordinals, ordinal))
            ds->gpus[ds->gpu_count++] = ordinal;
    return 0;
}

void distspawn_private_mark_wait(distspawn_t *ds, bool is_waiting)
{
    counter_mark(&ds->counter, is_waiting);
}

void distspawn_private_retain(distspawn_t *ds)
{
    ds->references++;
}

void distspawn_private_release(distspawn_t *ds)
{
    if (--ds->references > 0)
        return;
    counter_free(&ds->counter);
    pthread_mutex_destroy(&ds->lock);
    free(ds);
}

static void leave(distspawn_t *ds)
{
    pthread_mutex_lock(&ds->lock);
    transport_close(ds->comm.internode.transport, 0);
    ds->comm.internode.transport = NULL;
    node_leave(&ds->comm.node);
    pthread_mutex_unlock(&ds->lock);
    counter_close(&ds->counter);
    peer_table_clear(&ds->comm.peer_table);
    free(ds->comm.internode.scratch);
    free(ds->comm.sources);
    distspawn_private_release(ds);
}

int distspawn_init(distspawn_t **out, const char *options)
{
    struct settings settings;

    if (!out)
        return error_set(EINVAL, "distspawn_init needs a place for the handle, not NULL");
    *out = NULL;

    distspawn_t *ds = calloc(1, sizeof *ds);
    if (!ds)
        return error_no_memory();
    ds->owner = getpid();
    ds->references = 1;
    pthread_mutex_init(&ds->lock, NULL);
    ds->comm.node = (struct node){.memory = -1, .size = 1};
    ds->comm.node_count = 1;
    counter_open(&ds->counter, false);

    int rc = settings_parse(&settings, options);
    if (rc == 0)
        rc = rank_info_find(&ds->rank_info, &settings, &process_env);
    if (rc == 0)
        rc = join_other_ranks(ds);
    if (rc == 0)
        rc = find_gpus(ds);
    if (rc < 0)
        leave(ds);
    else
        *out = ds;
    return rc;
}

void distspawn_finalize(distspawn_t *ds)
{
    /* A forked child, perhaps in an atexit handler, must not close its parent's connections. */
    if (ds && ds->owner == getpid())
        leave(ds);
}
