#include "reduce/net.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "reduce/cube.h"
#include "reduce/ucx.h"

#define SPIN_SECONDS 300e-6
#define WATCH_SECONDS 0.1
#define SETTLE_SECONDS 0.05
#define ROUND_GRACE_SECONDS 0.25
#define FAREWELL_SECONDS 5
#define ABORT_SECONDS 0.5

/* Data is tagged with its sender's index. */
#define TAG_FAREWELL (UINT64_C(1) << 32)
#define TAG_EXACT UINT64_MAX

/* The last message on a connection. */
struct farewell {
    int32_t from;
    int32_t status;
    char message[ERROR_MAX];
};

struct peer {
    ucp_ep_h endpoint;
    bool gone; /* it has said farewell, or the connection has broken */
    bool said_farewell;
};

struct net {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    int events; /* a descriptor to sleep on */
    const struct roster *roster;
    struct node *node;
    struct peer *peers;
    struct farewell heard;
    void *hearing;           /* the request that fills it */
    struct farewell failure; /* the first that a peer reported, or our own once we have left */
    double next_watch;
    bool has_left;
    pthread_mutex_t lock; /* held during a transfer, to keep net_check and net_fail out */
};

static const ucp_request_param_t plain = {0};

int net_open(struct net **out, const void **address, size_t *address_size)
{
    struct net *net = calloc(1, sizeof *net);
    int rc = net ? ucx_open(&net->context, &net->worker) : error_no_memory();

    if (rc < 0) {
        free(net);
        return rc;
    }
    pthread_mutex_init(&net->lock, NULL);
    if (ucx.ucp_worker_get_efd(net->worker, &net->events) != UCS_OK ||
        ucx.ucp_worker_get_address(net->worker, &net->address, address_size) != UCS_OK ||
        *address_size > CARD_ADDRESS_MAX) {
        net_close(net, 0);
        return error_set(ENETDOWN,
                         "UCX has no usable address; name its devices in UCX_NET_DEVICES");
    }
    *address = net->address;
    *out = net;
    return 0;
}

/* A request is NULL when done, or an error in disguise. Frees it once it has ended. */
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

static void *receive(struct net *net, void *buffer, size_t size, ucp_tag_t tag)
{
    return ucx.ucp_tag_recv_nbx(net->worker, buffer, size, tag, TAG_EXACT, &plain);
}

static void hear_farewells(struct net *net)
{
    while (!is_pending(&net->hearing) && !net->hearing) {
        struct farewell *heard = &net->heard;

        if (heard->from >= 0 && heard->from < net->roster->count)
            net->peers[heard->from].gone = net->peers[heard->from].said_farewell = true;
        if (net->failure.status == 0 && heard->status < 0)
            net->failure = *heard;
        net->hearing = receive(net, heard, sizeof *heard, TAG_FAREWELL);
    }
}

int net_start(struct net *net, const struct roster *roster, struct node *node)
{
    net->peers = calloc(roster->count, sizeof *net->peers);
    if (!net->peers)
        return error_no_memory();
    net->roster = roster;
    net->node = node;
    net->hearing = receive(net, &net->heard, sizeof net->heard, TAG_FAREWELL);
    return 0;
}

static void on_broken(void *peer, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint, (void)status;
    ((struct peer *)peer)->gone = true;
}

static int connect_to(struct net *net, int index)
{
    if (index == NOBODY || net->peers[index].endpoint)
        return 0;

    const struct card *card = &net->roster->cards[index];
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = (const ucp_address_t *)card->address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_broken, &net->peers[index]},
    };
    ucs_status_t status = ucx.ucp_ep_create(net->worker, &params, &net->peers[index].endpoint);
    if (status == UCS_OK)
        return 0;
    net->peers[index] = (struct peer){.gone = true};
    return error_set(ECONNRESET,
                     "UCX cannot reach rank %d on %s (%s); try iface= or UCX_NET_DEVICES",
                     card->ranks[0], card->head.name, ucx.ucs_status_string(status));
}

static void sleep_on_events(struct net *net, double seconds)
{
    if (ucx.ucp_worker_arm(net->worker) == UCS_OK)
        poll(&(struct pollfd){net->events, POLLIN, 0}, 1, (int)(seconds * 1000));
}

/* Lets UCX work for a moment, so that a farewell on its way is not taken for a death. */
static void settle(struct net *net)
{
    for (double end = clock_now() + SETTLE_SECONDS;
         clock_now() < end && net->failure.status == 0;) {
        if (!ucx.ucp_worker_progress(net->worker))
            sleep_on_events(net, 0.005);
        hear_farewells(net);
    }
}

static int blame(struct net *net, int index, int code)
{
    const struct card *card = &net->roster->cards[index];
    const struct farewell *failure = &net->failure;

    if (failure->status < 0)
        return error_set(-failure->status, "%.*s", ERROR_MAX, failure->message);
    return error_set(code, "rank %d on %s %s", card->ranks[0], card->head.name,
                     code == ETIMEDOUT ? "did not take part within the timeout"
                                       : "has died, left the job or cannot be reached");
}

static int await(struct net *net, void **request, int index, int round)
{
    double idle_since = 0;

    while (is_pending(request)) {
        bool busy = ucx.ucp_worker_progress(net->worker);

        if (busy && !is_pending(request))
            break;

        double now = clock_now();
        int rc = now > net->next_watch ? node_watch(net->node) : 0;
        if (rc < 0)
            return rc;
        if (now > net->next_watch)
            net->next_watch = now + WATCH_SECONDS;
        if (idle_since == 0)
            idle_since = now;
        if (busy)
            continue;
        hear_farewells(net);
        if (net->peers[index].gone || net->failure.status < 0) {
            settle(net);
            if (is_pending(request))
                return blame(net, index, ECONNRESET);
        } else if (now - idle_since > net->node->timeout + (round + 1) * ROUND_GRACE_SECONDS) {
            return blame(net, index, ETIMEDOUT);
        } else if (now - idle_since > SPIN_SECONDS) {
            sleep_on_events(net, WATCH_SECONDS);
        } else {
            sched_yield();
        }
    }
    if (!*request)
        return 0;
    settle(net);
    return blame(net, index, ECONNRESET);
}

static void abandon(struct net *net, void **request)
{
    if (!is_pending(request))
        return;
    ucx.ucp_request_cancel(net->worker, *request);
    ucx.ucp_request_free(*request);
}

static int exchange(struct net *net, const struct transfer *transfer)
{
    void *sending = NULL, *receiving = NULL;
    int rc = connect_to(net, transfer->to);

    /* Also to a peer that we only listen to: a broken connection is how we learn of a death. */
    if (rc < 0 || (rc = connect_to(net, transfer->from)) < 0)
        return rc;
    if (transfer->from != NOBODY)
        receiving = receive(net, transfer->in, transfer->in_size, transfer->from);
    if (transfer->to != NOBODY)
        sending = ucx.ucp_tag_send_nbx(net->peers[transfer->to].endpoint, transfer->out,
                                       transfer->out_size, net->node->hall->index, &plain);
    rc = await(net, &receiving, transfer->from, transfer->round);
    if (rc == 0)
        rc = await(net, &sending, transfer->to, transfer->round);
    abandon(net, &receiving);
    abandon(net, &sending);
    return rc;
}

int net_transfer(struct net *net, const struct transfer *transfer)
{
    pthread_mutex_lock(&net->lock);

    int rc = net->has_left ? blame(net, 0, ECONNRESET) : exchange(net, transfer);
    pthread_mutex_unlock(&net->lock);
    return rc;
}

static int check_peers(struct net *net, bool needs_all)
{
    while (ucx.ucp_worker_progress(net->worker))
        continue;
    hear_farewells(net);
    for (int index = 0; index < net->roster->count; index++) {
        const struct peer *peer = &net->peers[index];

        if (peer->gone && !peer->said_farewell)
            settle(net);
        if (net->failure.status < 0 || (peer->gone && (needs_all || !peer->said_farewell)))
            return blame(net, index, ECONNRESET);
    }
    return 0;
}

int net_check(struct net *net, bool needs_all)
{
    /* A transfer that is under way finds a failure by itself. */
    if (pthread_mutex_trylock(&net->lock) != 0)
        return 0;

    int rc = net->has_left ? blame(net, 0, ECONNRESET) : check_peers(net, needs_all);
    pthread_mutex_unlock(&net->lock);
    return rc;
}

static bool is_anyone_left(const struct net *net)
{
    for (int index = 0; index < net->roster->count; index++)
        if (net->peers[index].endpoint && !net->peers[index].gone)
            return true;
    return false;
}

/* Closing a socket can discard what it has yet to deliver, so we wait to hear back. */
static void say_farewell(struct net *net, const struct farewell *farewell)
{
    struct cube cube = cube_of(net->node->hall->index, net->roster->count);
    double deadline = clock_now() + (farewell->status < 0 ? ABORT_SECONDS : FAREWELL_SECONDS);

    for (int index = 0; index < net->roster->count; index++) {
        /* Those that may be waiting for us must hear of a failure, connected or not. */
        if (farewell->status < 0 && cube_are_neighbours(&cube, index) && !net->peers[index].gone)
            connect_to(net, index);
        if (!net->peers[index].endpoint)
            continue;

        void *request = ucx.ucp_tag_send_nbx(net->peers[index].endpoint, farewell, sizeof *farewell,
                                             TAG_FAREWELL, &plain);
        if (UCS_PTR_IS_PTR(request))
            ucx.ucp_request_free(request); /* it goes on regardless */
    }
    for (bool busy = true; (busy || is_anyone_left(net)) && clock_now() < deadline;) {
        if (!busy)
            sleep_on_events(net, 0.01);
        busy = ucx.ucp_worker_progress(net->worker);
        hear_farewells(net);
    }
}

static void disconnect(struct net *net)
{
    const ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_EP_CLOSE_FLAG_FORCE};

    abandon(net, &net->hearing);
    for (int index = 0; index < net->roster->count; index++) {
        ucp_ep_h endpoint = net->peers[index].endpoint;
        void *request = endpoint ? ucx.ucp_ep_close_nbx(endpoint, &force) : NULL;

        for (double end = clock_now() + ABORT_SECONDS; is_pending(&request) && clock_now() < end;)
            ucx.ucp_worker_progress(net->worker);
        abandon(net, &request);
    }
}

static void leave(struct net *net, int rc)
{
    struct farewell farewell = {.status = rc};

    if (!net->peers || net->has_left)
        return;
    text_copy(farewell.message, sizeof farewell.message, error_text());
    farewell.from = net->node->hall->index;
    say_farewell(net, &farewell);
    disconnect(net);
    net->failure = farewell;
    net->has_left = true;
    error_format("%s", farewell.message); /* connecting may have replaced it */
}

void net_fail(struct net *net, int rc)
{
    pthread_mutex_lock(&net->lock);
    leave(net, rc);
    pthread_mutex_unlock(&net->lock);
}

void net_close(struct net *net, int rc)
{
    if (!net)
        return;
    leave(net, rc);
    if (net->address)
        ucx.ucp_worker_release_address(net->worker, net->address);
    ucx.ucp_worker_destroy(net->worker);
    ucx.ucp_cleanup(net->context);
    pthread_mutex_destroy(&net->lock);
    free(net->peers);
    free(net);
}
