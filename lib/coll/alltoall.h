/* What the all-to-all within a node shares with that between nodes. */
#pragma once

#include "coll/communicator.h"

/* What is left to send to one rank, and to receive from it. */
struct cursor {
    const char *in;
    char *out;
    size_t in_left, out_left;
};

/* Moves the parts of all other nodes' ranks, as comm->cursors describe them. */
int alltoall_internode(struct communicator *comm);
