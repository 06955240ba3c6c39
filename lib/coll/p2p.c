/* The calls of send and receive, and their waits. After any failure no socket is read again. */
#include "coll/p2p_state.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>

#include "base/wait_timer.h"

#define SPIN_SECONDS 100e-6
#define WATCH_SECONDS 0.1
#define GONE_SECONDS 0.3 /* for the connection of a peer that has left to show up */

struct wait {
    struct p2p *p2p;
    const struct p2p_call *call;
    struct p2p_peer *peer; /* NULL until a receive from any rank is matched */
    struct wait_timer timer;
    double last_progress, last_watch; /* by that timer */
    unsigned long activity;
};

static int blame(const struct wait *wait, int code)
{
    const struct p2p *p2p = wait->p2p;
    const char *what = code == ETIMEDOUT ? "did not take part within the timeout"
                                         : "has died, left the job or cannot be reached";

    if (!wait->peer || wait->peer->rank == p2p->rank)
        return error_set(code, "the sender of tag %d %s", wait->call->tag, what);
    return error_set(code, "rank %d on %s %s", node_job_rank(p2p->node, wait->peer->rank),
                     directory_node(p2p->directory, p2p->directory->nodes[wait->peer->rank])->name,
                     what);
}

static int watch(const struct wait *wait)
{
    pthread_mutex_unlock(&wait->p2p->poller.lock);

    int rc = wait->call->watch(wait->call->context);
    pthread_mutex_lock(&wait->p2p->poller.lock);
    return rc;
}

/* The rank may have left because of a failure that is known by now, and is the better cause. */
static int report_loss(const struct wait *wait)
{
    return watch(wait) ?: blame(wait, ECONNRESET);
}

/* Handles one event, or else waits for one. */
static int wait_once(struct wait *wait)
{
    struct p2p *p2p = wait->p2p;
    double now = wait_timer_read(&wait->timer);
    int rc = 0;

    if (wait->peer && wait->activity != wait->peer->activity) {
        wait->activity = wait->peer->activity;
        wait->last_progress = now;
    }
    if (now - wait->last_watch > WATCH_SECONDS) {
        wait->last_watch = now;
        rc = watch(wait);
    }
    if (rc == 0 && now - wait->last_progress > p2p->node->timeout)
        rc = blame(wait, ETIMEDOUT);
    if (rc < 0 || p2p->failure)
        return rc < 0 ? rc : p2p->failure;
    if (loop_run_once(&p2p->loop, 0))
        poller_wake(&p2p->poller);
    else if (now - wait->last_progress < SPIN_SECONDS)
        poller_yield(&p2p->poller);
    else if (wait->last_watch != now) /* else another thread may just have done our work */
        poller_sleep(&p2p->poller, p2p->loop.epoll, WATCH_SECONDS);
    return p2p->failure;
}

static bool needs_connection(const struct p2p_peer *peer)
{
    return peer->outgoing.fd < 0 && !peer->is_unreachable && peer->rank != peer->p2p->rank;
}

static int begin(struct wait *wait)
{
    if (wait->p2p->failure || wait->call->peer < 0)
        return wait->p2p->failure;
    return (wait->peer = p2p_peer(wait->p2p, wait->call->peer)) ? 0 : error_no_memory();
}

static int end(struct p2p *p2p, int rc)
{
    if (rc < 0) {
        p2p_record_failure(p2p, rc);
        rc = error_set(-p2p->failure, "%s", p2p->failure_text);
    }
    poller_wake(&p2p->poller);
    pthread_mutex_unlock(&p2p->poller.lock);
    return rc;
}

static int send_to_self(struct p2p *p2p, const struct p2p_call *call)
{
    struct envelope *envelope = p2p_match(p2p, p2p->rank, call->tag, call->size);

    if (envelope && (envelope->filled = call->size))
        memcpy(envelope->data, call->buffer, call->size);
    return p2p->failure;
}

/* Returns how many bytes the kernel has taken. */
static size_t send_some(struct p2p_peer *peer, const struct p2p_call *call, size_t sent)
{
    struct frame frame = {htobe64(call->size), htobe64(call->tag)};
    size_t of_frame = MIN(sent, sizeof frame), of_data = sent - of_frame;
    struct iovec parts[] = {
        {(char *)&frame + of_frame, sizeof frame - of_frame},
        {of_data ? call->buffer + of_data : call->buffer, call->size - of_data}};
    ssize_t moved = sendmsg(peer->outgoing.fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2},
                            MSG_NOSIGNAL);

    peer->is_unreachable |= moved < 0 && errno != EAGAIN && errno != EINTR;
    peer->activity += moved > 0;
    return MAX(moved, 0);
}

static int send_message(struct wait *wait)
{
    struct p2p_peer *peer = wait->peer;
    size_t sent = 0, total = sizeof(struct frame) + wait->call->size;
    int rc = 0;

    while (rc == 0 && needs_connection(peer) && (rc = p2p_connect(peer)) == 0)
        rc = needs_connection(peer) ? wait_once(wait) : wait->p2p->failure;
    while (rc == 0) {
        if (peer->is_unreachable)
            return report_loss(wait);
        sent += send_some(peer, wait->call, sent);
        loop_watch(&wait->p2p->loop, &peer->outgoing, sent < total ? EPOLLIN | EPOLLOUT : EPOLLIN);
        if (sent == total)
            break;
        rc = wait_once(wait);
    }
    return rc;
}

int p2p_send(struct p2p *p2p, const struct p2p_call *call)
{
    struct wait wait = {.p2p = p2p, call};
    int rc = p2p_enter(p2p);

    if (rc < 0)
        return rc;
    if ((rc = begin(&wait)) < 0 || !wait.peer)
        return end(p2p, rc);
    if (call->peer == p2p->rank)
        return end(p2p, send_to_self(p2p, call));
    while (rc == 0 && wait.peer->is_sending)
        rc = wait_once(&wait);
    if (rc == 0) {
        wait.peer->is_sending = true;
        rc = send_message(&wait);
        wait.peer->is_sending = false;
    }
    return end(p2p, rc);
}

/* A receiver connects too, as only a connection reveals that the sender has gone. */
static int check_sender(struct wait *wait)
{
    struct p2p_peer *peer = wait->peer;
    int rc = 0;

    if (peer->incoming.fd >= 0)
        return 0;
    if (peer->has_ended ||
        (peer->is_unreachable && wait->timer.waited - wait->last_progress > GONE_SECONDS))
        return report_loss(wait);
    if (needs_connection(peer) && !peer->is_sending && wait->timer.waited > WATCH_SECONDS) {
        peer->is_sending = true;
        rc = p2p_connect(peer);
        peer->is_sending = false;
        peer->activity += peer->is_unreachable;
        poller_wake(&wait->p2p->poller);
    }
    return rc;
}

static bool is_complete(const struct envelope *envelope)
{
    return envelope->is_matched && envelope->filled == envelope->size;
}

static int await_message(struct wait *wait, const struct envelope *envelope)
{
    int rc = 0;

    while (rc == 0 && !is_complete(envelope)) {
        if (envelope->is_matched)
            wait->peer = wait->p2p->peers[envelope->from];
        if (wait->peer)
            rc = check_sender(wait);
        if (rc == 0 && !is_complete(envelope))
            rc = wait_once(wait);
    }
    return is_complete(envelope) ? envelope->from : rc;
}

/* The rest of a message that is still arriving goes straight to the caller's buffer. */
static int adopt(struct p2p *p2p, struct envelope *posted, struct envelope *early)
{
    int rc = early->size == posted->size
                 ? 0
                 : p2p_size_mismatch(p2p, early->from, early->tag, early->size, posted->size);

    if (rc == 0 && (posted->filled = early->filled))
        memcpy(posted->data, early->data, early->filled);
    if (early->filled < early->size)
        p2p->peers[early->from]->filling = posted;
    posted->from = early->from;
    posted->is_matched = true;
    free(early);
    return rc;
}

int p2p_receive(struct p2p *p2p, const struct p2p_call *call)
{
    struct wait wait = {.p2p = p2p, call};
    struct envelope posted = {NULL, call->peer, call->tag, call->buffer, .size = call->size};
    int rc = p2p_enter(p2p);

    if (rc < 0)
        return rc;
    if ((rc = begin(&wait)) < 0)
        return end(p2p, rc);

    struct envelope *early = envelope_take(&p2p->unexpected, call->peer, call->tag);
    if (early)
        rc = adopt(p2p, &posted, early);
    else
        envelope_append(&p2p->posted, &posted);
    return end(p2p, rc < 0 ? rc : await_message(&wait, &posted));
}
