#include "srun_master.h"

#include <string.h>

#include "base/text.h"
#include "control/log_folder.h"
#include "net/network.h"

static void choose(struct master_choice *choice, const char *node, const char *other_node)
{
    struct master master = {0};

    slurmctld_node_address(master.host, node);
    text_copy(master.neighbour, sizeof master.neighbour, other_node);
    if (*other_node && strcmp(master.host, node) != 0) /* a site that gives its nodes a NodeAddr */
        slurmctld_node_address(master.neighbour, other_node);
    master.reserved = network_is_this_host(master.host) && port_locks_open(&choice->locks) == 0;

    unsigned seed = ports_seed(choice->id.job, choice->id.step);
    if (ports_choose(master.ports, &choice->options->ports, seed,
                     master.reserved ? &choice->locks : NULL, master.host) < 0)
        master_format_error(choice->text);
    else
        master_format(choice->text, &master);
}

/* If it cannot be made here, the nodes try, and the first that fails says so. */
static void make_log_folder(struct master_choice *choice, const char *step)
{
    if (*choice->options->logs && !choice->options->no_supervise && !*choice->log_folder)
        log_folder_create(choice->log_folder, choice->options->logs, step);
}

bool master_choice_make(struct master_choice *choice)
{
    char node[HOST_MAX], other_node[HOST_MAX], step[32];

    /* In a heterogeneous step we have the id of only one component, and which one is a race. */
    if (choice->components > 1)
        return false;
    text_format(step, sizeof step, "%u.%u", choice->id.job, choice->id.step);
    make_log_folder(choice, step);
    if (!slurmctld_find_nodes(choice->id, node, other_node))
        return false;
    choose(choice, node, other_node);
    return true;
}

void master_choice_answer(struct master_choice *choice, const struct channel_message *request,
                          struct channel_answer *answer)
{
    struct master master;

    text_copy(request->rank == 0 ? choice->first_node : choice->other_node, HOST_MAX,
              request->node);
    if (request->rank == 0)
        text_copy(choice->address, sizeof choice->address, request->text);
    if (!*choice->first_node || (choice->components > 1 && !*choice->other_node))
        return;
    if (!*choice->text)
        choose(choice, choice->first_node, choice->other_node);
    if (*choice->address && master_parse(&master, choice->text) == 0) {
        text_copy(master.host, sizeof master.host, choice->address);
        master_format(choice->text, &master);
    }
    make_log_folder(choice, request->step);
    text_copy(answer->master, sizeof answer->master, choice->text);
    text_copy(answer->log_folder, sizeof answer->log_folder, choice->log_folder);
}
