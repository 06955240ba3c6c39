/*
 * The TCP channel from the nodes to srun. One connection carries one message and its answer. The
 * sender is a task or a child of slurmstepd (remote context), always as the user.
 *
 * Sites may firewall the channel, so an ordinary launch does not use it, and warnings and failures
 * have a fallback. A step depends on it only if the nodes must ask srun for the master, as in
 * a heterogeneous step or under iface=.
 */
#pragma once

#include <stdint.h>

#include "base/env.h"
#include "common/master.h"
#include "net/listener.h"

#define CHANNEL_PROTOCOL "distspawn srun 1"

enum message_kind {
    MESSAGE_ASK_MASTER, /* the answer is empty until rank 0 has asked, naming its node */
    MESSAGE_EXIT,       /* a rank failed */
    MESSAGE_REFUSAL,    /* a rank cannot be started */
    /* srun shows the first warning of each kind. */
    MESSAGE_WARN_PLACEMENT,
    MESSAGE_WARN_BINDING,
    MESSAGE_WARN_CONFINED,
    MESSAGE_WARN_FEW_CPUS,
    MESSAGE_KINDS
};

struct channel_message {
    int32_t kind;
    int32_t rank;
    int32_t exit_code; /* for srun to exit with */
    char node[HOST_MAX];
    char text[ERROR_MAX]; /* the message; or rank 0's address, under iface= */
};

struct channel {
    struct sockaddr_storage address; /* AF_UNSPEC if srun is not listening */
    struct handshake handshake;
};

/* Reads srun's address from the environment, where Slurm puts it only from task_init on. */
void channel_find(struct channel *channel, const struct env *env);

/* Sets no error message. The answer may be NULL. */
int channel_send(const struct channel *channel, const struct channel_message *message,
                 char answer[MASTER_TEXT_MAX]);
