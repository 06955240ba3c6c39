/*
 * The channel from the nodes to srun: one connection carries one note and its answer. Sites may
 * firewall it, so an ordinary launch does not use it, and every other use has a way without.
 */
#pragma once

#include <stdint.h>

#include "base/env.h"
#include "common/master.h"
#include "net/listener.h"

#define CHANNEL_PROTOCOL "distspawn srun 1"

enum message_kind {
    MESSAGE_ASK_MASTER, /* the answer is empty until rank 0 has asked, and so named its node */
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
    struct sockaddr_storage address; /* of no family if srun is not listening */
    struct handshake handshake;
};

/* Slurm tells srun's address only from task_init on. */
void channel_find(struct channel *channel, const struct env *env);

/* Sets no message. The answer may be NULL. */
int channel_send(const struct channel *channel, const struct channel_message *message,
                 char answer[MASTER_TEXT_MAX]);
