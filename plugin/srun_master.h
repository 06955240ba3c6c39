/* How srun chooses the step's master, and tells nodes that ask. */
#pragma once

#include "common/channel.h"
#include "common/slurmctld.h"
#include "launch/options.h"

struct master_choice {
    const struct options *options;
    struct step_id id;
    int components;
    struct port_locks locks;
    char text[MASTER_TEXT_MAX]; /* empty until it is made */
    /* From the nodes that have asked. */
    char first_node[HOST_MAX], other_node[HOST_MAX], address[HOST_MAX];
};

/* Chooses by the step's layout. False if the choice must wait for the nodes to ask. */
bool master_choice_make(struct master_choice *choice);

/* Empty until enough nodes have asked. */
const char *master_choice_answer(struct master_choice *choice,
                                 const struct channel_message *question);
