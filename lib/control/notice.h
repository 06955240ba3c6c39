/*
 * What a worker may tell its supervisor, on the local socket that DISTSPAWN_SUPERVISOR names. There
 * is no answer, and a worker without a supervisor goes on all the same.
 */
#pragma once

#include "net/message.h"

enum notice_type {
    /* The rank waits in distspawn_init, until it closes the connection. value: the job's size. */
    NOTICE_RENDEZVOUS,
    /* The rank is a launcher, whose own job has a verdict. value: the code that it will exit with.
     */
    NOTICE_VERDICT,
};

struct notice {
    int type, rank, value;
};

void notice_codec(struct message *message, struct notice *notice);

/* Returns the connection, for the caller to close, or -1. */
int notice_send(struct notice notice);
