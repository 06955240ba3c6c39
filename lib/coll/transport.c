/*
 * A leader that leaves sends each peer a close message, which holds its error if it has failed. So
 * a connection that breaks without one means that the peer has died, and a failure spreads from
 * node to node with its original text.
 */
#include "coll/transport.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "coll/hypercube.h"
#include "coll/ucx.h"

#define SPIN_SECONDS 300e-6
#define WATCH_SECONDS 0.1
#define CLOSE_ARRIVAL_SECONDS 0.05
#define ROUND_GRACE_SECONDS 0.25
#define CLOSE_SECONDS 5
#define ABORT_SECONDS 0.5

/* Data is tagged with its sender's index. */
#define TAG_CLOSE (UINT64_C(1) << 32)
#define TAG_EXACT UINT64_MAX

/* The last message on a connection. */
struct close_message {
    int32_t from;
    int32_t status;
    char message[ERROR_MAX];
};

struct peer {
    ucp_ep_h endpoint;
    bool gone; /* it has sent its close message, or the connection has broken */
    bool has_closed;
};

struct transport {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    int events; /* a descriptor to sleep on */
    const struct peer_table *peer_table;
    struct node *node;
    struct peer *peers;
    struct close_message incoming;
    void *close_request;          /* the receive that is posted for incoming */
    struct close_message failure; /* the first that a peer reported, or our own once we have left */
    double next_watch;
    bool has_left;
    pthread_mutex_t lock; /* held during a transfer, against a watchdog thread */
};

static const ucp_request_param_t default_params = {0};

int transport_open(struct transport **out, const void **address, size_t *address_size)
{
    struct transport *transport = calloc(1, sizeof *transport);
    int rc = transport ? ucx_open(&transport->context, &transport->worker) : error_no_memory();

    if (rc < 0) {
        free(transport);
        return rc;
    }
    pthread_mutex_init(&transport->lock, NULL);
    if (ucx.ucp_worker_get_efd(transport->worker, &transport->events) != UCS_OK ||
        ucx.ucp_worker_get_address(transport->worker, &transport->address, address_size) !=
            UCS_OK ||
        *address_size > PEER_ADDRESS_MAX) {
        transport_close(transport, 0);
        return error_set(ENETDOWN,
                         "UCX has no usable address; name its devices in UCX_NET_DEVICES");
    }
    *address = transport->address;
    *out = transport;
    return 0;
}

/*
 * UCX gives NULL for a finished request, an encoded status for a failed one, or else a handle. Once
 * a handle has ended, this frees it and stores its status in that same form.
 */
static bool is_pending(void **request)
{
    if (!UCS_PTR_IS_PTR(*request))
        return false;

    ucs_status_t status = ucx.ucp_request_check_status(*request);
    if (status == UCS_INPROGRESS)
        return true;
    ucx.ucp_request_free(*request);
    *request = UCS_STATUS_PTR(status); /* NOLINT(performance-no-int-to-ptr) */
    return false;
}

static void *receive(struct transport *transport, void *buffer, size_t size, ucp_tag_t tag)
{
    return ucx.ucp_tag_recv_nbx(transport->worker, buffer, size, tag, TAG_EXACT, &default_params);
}

static void receive_close_messages(struct transport *transport)
{
    while (!is_pending(&transport->close_request) && !transport->close_request) {
        struct close_message *incoming = &transport->incoming;

        if (incoming->from >= 0 && incoming->from < transport->peer_table->count)
            transport->peers[incoming->from].gone = transport->peers[incoming->from].has_closed =
                true;
        if (transport->failure.status == 0 && incoming->status < 0)
            transport->failure = *incoming;
        transport->close_request = receive(transport, incoming, sizeof *incoming, TAG_CLOSE);
    }
}

int transport_start(struct transport *transport, const struct peer_table *peer_table,
                    struct node *node)
{
    transport->peers = calloc(peer_table->count, sizeof *transport->peers);
    if (!transport->peers)
        return error_no_memory();
    transport->peer_table = peer_table;
    transport->node = node;
    transport->close_request =
        receive(transport, &transport->incoming, sizeof transport->incoming, TAG_CLOSE);
    return 0;
}

static void on_endpoint_error(void *peer, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint, (void)status;
    ((struct peer *)peer)->gone = true;
}

static int connect_to(struct transport *transport, int index)
{
    if (index == NOBODY || transport->peers[index].endpoint)
        return 0;

    const struct peer_info *peer_info = &transport->peer_table->entries[index];
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = (const ucp_address_t *)peer_info->address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_endpoint_error, &transport->peers[index]},
    };
    ucs_status_t status =
        ucx.ucp_ep_create(transport->worker, &params, &transport->peers[index].endpoint);
    if (status == UCS_OK)
        return 0;
    transport->peers[index] = (struct peer){.gone = true};
    return error_set(ECONNRESET,
                     "UCX cannot reach rank %d on %s (%s); try iface= or UCX_NET_DEVICES",
                     peer_info->ranks[0], peer_info->head.name, ucx.ucs_status_string(status));
}

static void sleep_on_events(struct transport *transport, double seconds)
{
    if (ucx.ucp_worker_arm(transport->worker) == UCS_OK)
        poll(&(struct pollfd){transport->events, POLLIN, 0}, 1, (int)(seconds * 1000));
}

/* Lets UCX progress briefly, so that a peer whose close message is in flight is not called dead. */
static void await_close_message(struct transport *transport)
{
    for (double end = clock_now() + CLOSE_ARRIVAL_SECONDS;
         clock_now() < end && transport->failure.status == 0;) {
        if (!ucx.ucp_worker_progress(transport->worker))
            sleep_on_events(transport, 0.005);
        receive_close_messages(transport);
    }
}

static int blame(struct transport *transport, int index, int code)
{
    const struct peer_info *peer_info = &transport->peer_table->entries[index];
    const struct close_message *failure = &transport->failure;

    if (failure->status < 0)
        return error_set(-failure->status, "%.*s", ERROR_MAX, failure->message);
    error_format("rank %d on %s %s", peer_info->ranks[0], peer_info->head.name,
                 code == ETIMEDOUT ? "did not take part within the timeout"
                                   : "has died, left the job or cannot be reached");
    return ucx_explain_failure(-code);
}

static int await(struct transport *transport, void **request, int index, int round)
{
    double idle_since = 0;

    while (is_pending(request)) {
        bool busy = ucx.ucp_worker_progress(transport->worker);

        if (busy && !is_pending(request))
            break;

        double now = clock_now();
        int rc = now > transport->next_watch ? node_watch(transport->node) : 0;
        if (rc < 0)
            return rc;
        if (now > transport->next_watch)
            transport->next_watch = now + WATCH_SECONDS;
        if (idle_since == 0)
            idle_since = now;
        /* UCX also reports progress while it retries something without end. */
        if (busy && now - idle_since < WATCH_SECONDS)
            continue;
        receive_close_messages(transport);
        if (transport->peers[index].gone || transport->failure.status < 0) {
            await_close_message(transport);
            if (is_pending(request))
                return blame(transport, index, ECONNRESET);
        } else if (now - idle_since >
                   transport->node->timeout + (round + 1) * ROUND_GRACE_SECONDS) {
            return blame(transport, index, ETIMEDOUT);
        } else if (!busy && now - idle_since > SPIN_SECONDS) {
            sleep_on_events(transport, WATCH_SECONDS);
        } else {
            sched_yield();
        }
    }
    if (!*request)
        return 0;
    await_close_message(transport);
    return blame(transport, index, ECONNRESET);
}

static void cancel_request(struct transport *transport, void **request)
{
    if (!is_pending(request))
        return;
    ucx.ucp_request_cancel(transport->worker, *request);
    ucx.ucp_request_free(*request);
}

static int exchange(struct transport *transport, const struct transfer *transfer)
{
    void *sending = NULL, *receiving = NULL;
    int rc = connect_to(transport, transfer->to);

    /*
     * Connect even to a peer that we only receive from, as a broken connection reveals its death.
     */
    if (rc < 0 || (rc = connect_to(transport, transfer->from)) < 0)
        return rc;
    if (transfer->from != NOBODY)
        receiving = receive(transport, transfer->in, transfer->in_size, transfer->from);
    if (transfer->to != NOBODY)
        sending = ucx.ucp_tag_send_nbx(transport->peers[transfer->to].endpoint, transfer->out,
                                       transfer->out_size, transport->node->segment->index,
                                       &default_params);
    rc = await(transport, &receiving, transfer->from, transfer->round);
    if (rc == 0)
        rc = await(transport, &sending, transfer->to, transfer->round);
    cancel_request(transport, &receiving);
    cancel_request(transport, &sending);
    return rc;
}

int transport_transfer(struct transport *transport, const struct transfer *transfer)
{
    pthread_mutex_lock(&transport->lock);

    int rc = transport->has_left ? blame(transport, 0, ECONNRESET) : exchange(transport, transfer);
    pthread_mutex_unlock(&transport->lock);
    return rc;
}

void transport_name(struct transport *transport, int index, char *name, size_t size)
{
    pthread_mutex_lock(&transport->lock);
    ucx_name_transport(transport->peers[index].endpoint, name, size);
    pthread_mutex_unlock(&transport->lock);
}

static int check_peers(struct transport *transport, bool needs_all)
{
    for (double end = clock_now() + WATCH_SECONDS;
         ucx.ucp_worker_progress(transport->worker) && clock_now() < end;)
        continue;
    receive_close_messages(transport);
    for (int index = 0; index < transport->peer_table->count; index++) {
        const struct peer *peer = &transport->peers[index];

        if (peer->gone && !peer->has_closed)
            await_close_message(transport);
        if (transport->failure.status < 0 || (peer->gone && (needs_all || !peer->has_closed)))
            return blame(transport, index, ECONNRESET);
    }
    return 0;
}

int transport_check(struct transport *transport, bool needs_all)
{
    /* A transfer that is under way finds a failure by itself. */
    if (pthread_mutex_trylock(&transport->lock) != 0)
        return 0;

    int rc =
        transport->has_left ? blame(transport, 0, ECONNRESET) : check_peers(transport, needs_all);
    pthread_mutex_unlock(&transport->lock);
    return rc;
}

static bool is_anyone_left(const struct transport *transport)
{
    for (int index = 0; index < transport->peer_table->count; index++)
        if (transport->peers[index].endpoint && !transport->peers[index].gone)
            return true;
    return false;
}

/* Closing a socket can discard undelivered data, so this waits until the peers have closed too. */
static void send_close_messages(struct transport *transport,
                                const struct close_message *close_message)
{
    struct hypercube hypercube =
        hypercube_of(transport->node->segment->index, transport->peer_table->count);
    double deadline = clock_now() + (close_message->status < 0 ? ABORT_SECONDS : CLOSE_SECONDS);

    for (int index = 0; index < transport->peer_table->count; index++) {
        /* Those that may be waiting for us must hear of a failure, connected or not. */
        if (close_message->status < 0 && hypercube_are_neighbours(&hypercube, index) &&
            !transport->peers[index].gone)
            connect_to(transport, index);
        if (!transport->peers[index].endpoint)
            continue;

        void *request = ucx.ucp_tag_send_nbx(transport->peers[index].endpoint, close_message,
                                             sizeof *close_message, TAG_CLOSE, &default_params);
        if (UCS_PTR_IS_PTR(request))
            ucx.ucp_request_free(request); /* UCX still completes the send */
    }
    for (bool busy = true; (busy || is_anyone_left(transport)) && clock_now() < deadline;) {
        if (!busy)
            sleep_on_events(transport, 0.01);
        busy = ucx.ucp_worker_progress(transport->worker);
        receive_close_messages(transport);
    }
}

static void disconnect(struct transport *transport)
{
    const ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_EP_CLOSE_FLAG_FORCE};

    cancel_request(transport, &transport->close_request);
    for (int index = 0; index < transport->peer_table->count; index++) {
        ucp_ep_h endpoint = transport->peers[index].endpoint;
        void *request = endpoint ? ucx.ucp_ep_close_nbx(endpoint, &force) : NULL;

        for (double end = clock_now() + ABORT_SECONDS; is_pending(&request) && clock_now() < end;)
            ucx.ucp_worker_progress(transport->worker);
        cancel_request(transport, &request);
    }
}

static void leave(struct transport *transport, int rc)
{
    struct close_message close_message = {.status = rc};

    if (!transport->peers || transport->has_left)
        return;
    text_copy(close_message.message, sizeof close_message.message, error_text());
    close_message.from = transport->node->segment->index;
    send_close_messages(transport, &close_message);
    disconnect(transport);
    transport->failure = close_message;
    transport->has_left = true;
    error_format("%s", close_message.message); /* connecting may have replaced it */
}

void transport_fail(struct transport *transport, int rc)
{
    pthread_mutex_lock(&transport->lock);
    leave(transport, rc);
    pthread_mutex_unlock(&transport->lock);
}

void transport_close(struct transport *transport, int rc)
{
    if (!transport)
        return;
    leave(transport, rc);
    if (transport->address)
        ucx.ucp_worker_release_address(transport->worker, transport->address);
    ucx.ucp_worker_destroy(transport->worker);
    ucx.ucp_cleanup(transport->context);
    pthread_mutex_destroy(&transport->lock);
    free(transport->peers);
    free(transport);
}
