/* Where a step's ranks meet, as srun decides it and the nodes read it. */
#pragma once

#include "base/error.h"
#include "net/port.h"
#include "net/socket.h"

#define MASTER_TEXT_MAX (2 * HOST_MAX + 32)

struct master {
    char host[HOST_MAX];
    char neighbour[HOST_MAX]; /* another node's address, by which the master finds its route */
    int ports[PORT_COUNT];
    int reserved; /* by srun; otherwise rank 0 must do it */
};

void master_format(char text[MASTER_TEXT_MAX], const struct master *master);

/* In place of a master: the current error, for the nodes to fail with. */
void master_format_error(char text[MASTER_TEXT_MAX]);

int master_parse(struct master *master, const char *text);
