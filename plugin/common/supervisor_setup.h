/*
 * What a task hands to the supervisor that it execs, and what the supervisor hands back to
 * slurmstepd. The setup is one message on a socket, whose number is the supervisor's one argument.
 * The worker waits at the other end until the supervisor has closed it.
 */
#pragma once

#include "common/channel.h"
#include "control/supervisor.h"

#define SUPERVISOR_NAME "distspawn-supervisor"

struct supervisor_setup {
    struct supervisor_settings settings;
    int worker, readers[STREAMS];
    bool is_shown, keep_going, has_pmi;
    int slurmstepd; /* a socket for one byte of enum task_ending */
    /* For the node's first task, whose supervisor starts the relay; otherwise the socket is -1. */
    int relay_socket, task_count;
    struct channel channel;
};

/* Sent just before an exit with any status but 0. A task that sends neither was killed. */
enum task_ending {
    TASK_HANDLED = 'h',    /* the coordinator knows, or a signal from outside was the cause */
    TASK_UNREPORTED = 'u', /* slurmstepd must have the step ended */
};

void supervisor_setup_codec(struct message *message, struct supervisor_setup *setup);
