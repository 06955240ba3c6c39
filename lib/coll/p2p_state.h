/*
 * What the files of p2p.h share. A connection carries messages one way, from the rank that made it:
 * a hello with its rank, and then a frame and its data for each message. Whichever thread is in a
 * call reads all that arrives, and keeps what no receive has asked for yet.
 */
#pragma once

#include "coll/p2p.h"
#include "net/listener.h"
#include "net/loop.h"
#include "net/poller.h"

#define P2P_PROTOCOL "distspawn messages 1"

struct frame {
    uint64_t size, tag; /* big-endian */
};

/* A receive that has been posted, or a message that came before its receive. */
struct envelope {
    struct envelope *next;
    int from, tag;
    char *data;
    size_t size, filled;
    bool is_matched; /* a posted receive has found its message */
};

struct p2p_peer {
    struct p2p *p2p;
    int rank;
    struct watch outgoing, incoming;
    bool is_sending;                /* a thread has the outgoing connection to itself */
    bool is_unreachable, has_ended; /* the outgoing and the incoming connection have closed */
    struct frame frame;
    size_t frame_filled;
    struct envelope *filling;
    unsigned long activity; /* advances when bytes move */
};

struct p2p_listener {
    struct p2p *p2p;
    int fd; /* until it is given to the listener */
    struct listener *listener;
    struct watch watch;
};

struct p2p {
    pthread_mutex_t start_lock;
    bool has_started;
    struct poller poller; /* its lock guards the rest */
    struct loop loop;
    const struct node *node;
    const struct directory *directory;
    int rank;
    struct p2p_listener listeners[2];     /* local, and TCP */
    struct p2p_peer **peers;              /* by rank; NULL until needed */
    struct envelope *posted, *unexpected; /* the oldest come first */
    int failure;
    char failure_text[ERROR_MAX];
};

/* Takes the lock, unless it fails. */
int p2p_enter(struct p2p *p2p);

/* NULL if memory ran out. */
struct p2p_peer *p2p_peer(struct p2p *p2p, int rank);

/* Makes one attempt, without the lock. Afterwards the peer may be connected or unreachable. */
int p2p_connect(struct p2p_peer *peer);

/* Records the current error, so that all calls end with it. */
void p2p_record_failure(struct p2p *p2p, int rc);

/* For the incoming connection. */
void p2p_on_data(struct watch *watch);

/* Finds or makes the place for a message. NULL after a failure. */
struct envelope *p2p_match(struct p2p *p2p, int from, int tag, size_t size);

int p2p_size_mismatch(const struct p2p *p2p, int from, int tag, size_t sent, size_t expected);

static inline void envelope_append(struct envelope **list, struct envelope *envelope)
{
    while (*list)
        list = &(*list)->next;
    *list = envelope;
    envelope->next = NULL;
}

/* Unlinks the oldest that matches. On either side, a negative rank matches any. */
static inline struct envelope *envelope_take(struct envelope **list, int from, int tag)
{
    while (*list &&
           ((*list)->tag != tag || (from >= 0 && (*list)->from >= 0 && (*list)->from != from)))
        list = &(*list)->next;

    struct envelope *found = *list;
    if (found)
        *list = found->next;
    return found;
}
