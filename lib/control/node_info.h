/* Where a launcher stands among the others, from its options, the plugin or Slurm. */
#pragma once

#include "base/env.h"
#include "control/arguments.h"
#include "net/listener.h"

#define JOIN_PORTS_MAX 8

struct node_info {
    int node_rank, node_count;
    bool from_slurm;
    bool is_host; /* of the meeting; it becomes node 0 */
    char host[HOST_MAX];
    int master_port; /* 0 to choose one */
    /* The host listens on the first that is free, and the others try them all. */
    int port_count, ports[JOIN_PORTS_MAX];
    char secret[SECRET_MAX];
    unsigned seed; /* for choosing ports */
};

int node_info_find(struct node_info *node_info, const struct arguments *arguments,
                   const struct env *env);
