/* Where a launcher stands among the others, from its options, the plugin or Slurm. */
#pragma once

#include "base/env.h"
#include "base/lobby.h"
#include "spawn/arguments.h"

#define MEETING_PORTS_MAX 8

struct site {
    int node_rank, node_count;
    bool from_slurm;
    bool is_host; /* of the meeting; it becomes node 0 */
    char host[HOST_MAX];
    int master_port; /* 0 to choose one */
    /* The host listens on the first that is free, and the others try them all. */
    int port_count, ports[MEETING_PORTS_MAX];
    char secret[SECRET_MAX];
    unsigned seed; /* for choosing ports */
};

int site_find(struct site *site, const struct arguments *arguments, const struct env *env);
