/*
 * The launchers of one job, one on each node. They meet at node 0 to number their workers, and stay
 * connected to it so that the first failure ends them all.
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

/* From the current error, which is negative rc. */
struct outcome outcome_of_error(int rc);

/* What each node is told when all have met. */
struct assignment {
    struct outcome refusal;
    int32_t node_rank, first_rank, size;
    int ports[PORT_COUNT];
    char master[HOST_MAX]; /* empty unless iface= chose it */
    char secret[SECRET_MAX];
};

struct coordinator {
    struct assignment assignment;
    char neighbour[HOST_MAX]; /* another node's address */
    bool is_host, has_reported;
    int link_count;       /* the host has one for each node, and others one in all */
    struct pollfd *links; /* with room for the caller's own descriptor before the first */
    int running;          /* nodes that the host has yet to hear from, itself included */
    struct port_locks locks;
};

struct join_request {
    const struct node_info *node_info;
    const struct arguments *arguments;
    int workers;         /* negative if this node cannot start; the current error says why */
    const char *address; /* under iface= */
};

/* Leave afterwards, whatever the result. */
int coordinator_join(struct coordinator *coordinator, const struct join_request *join_request);
void coordinator_leave(struct coordinator *coordinator);

/* Reports this node's first failure, or that all its workers have succeeded. */
void coordinator_report(struct coordinator *coordinator, const struct outcome *outcome);

/* After poll has set the links' revents. Fills in the outcome if another node has failed. */
void coordinator_listen(struct coordinator *coordinator, struct outcome *outcome);

/* Whether every node has succeeded. */
bool coordinator_is_done(const struct coordinator *coordinator);
