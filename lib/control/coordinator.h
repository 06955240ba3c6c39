/*
 * Coordinates the launchers of a distspawn run job, one on each node. All connect over TCP to node
 * 0, the coordinator, which assigns ranks, ports and a secret. The connections stay open, so that
 * the first failure on any node ends the job on all of them.
 */
#pragma once

#include <poll.h>
#include <stdint.h>

#include "base/error.h"
#include "control/node_info.h"
#include "net/port.h"

#define TRANSFER_SECONDS 5 /* for one message on a link */

/* How a job, or one node's part of it, ended. */
struct outcome {
    int32_t exit_code; /* 0 for success */
    int32_t error;     /* the errno that distspawn_spawn gives for it */
    int32_t rank;      /* -1 if no worker is to blame */
    char text[ERROR_MAX];
};

/* A failure with the current error message. rc is its negative errno. */
struct outcome outcome_of_error(int rc);

/* What the coordinator sends to each node once all have joined. */
struct assignment {
    struct outcome refusal; /* why the job cannot start, if its exit_code is not 0 */
    int32_t node_rank, first_rank, size;
    int ports[PORT_COUNT];
    char master[HOST_MAX]; /* empty unless iface= chose it */
    char secret[SECRET_MAX];
};

struct coordinator {
    struct assignment assignment;
    char neighbour[HOST_MAX]; /* another node's address */
    bool is_coordinator, has_reported;
    int link_count;       /* one per node on node 0, and just one elsewhere */
    struct pollfd *links; /* links[-1] is spare, for the caller to poll its own descriptor */
    int running;          /* on node 0: nodes yet to report, itself included */
    struct port_locks locks;
};

struct join_request {
    const struct node_info *node_info;
    const struct arguments *arguments;
    int workers;         /* negative if this node cannot start; the current error says why */
    const char *address; /* this node's, if iface= chose one */
};

/* Call coordinator_leave afterwards, even if this fails. */
int coordinator_join(struct coordinator *coordinator, const struct join_request *request);
void coordinator_leave(struct coordinator *coordinator);

/* Reports this node's first failure, or that all its workers have succeeded. */
void coordinator_report(struct coordinator *coordinator, const struct outcome *outcome);

/* Call after poll has set the links' revents. Fills in the outcome if another node failed. */
void coordinator_listen(struct coordinator *coordinator, struct outcome *outcome);

/* Whether every node has succeeded. */
bool coordinator_is_done(const struct coordinator *coordinator);
