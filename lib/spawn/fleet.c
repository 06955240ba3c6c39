/* The launchers after they have met. Each link carries one outcome in each direction. */
#include "spawn/fleet.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"

struct outcome outcome_of_error(int rc)
{
    struct outcome outcome = {.exit_code = 1, .error = -rc, .rank = -1};

    text_copy(outcome.text, sizeof outcome.text, error_text());
    return outcome;
}

static void send_to_all(struct fleet *fleet, const struct outcome *outcome)
{
    if (fleet->has_reported)
        return;
    fleet->has_reported = true;
    for (int i = 0; i < fleet->link_count; i++)
        if (fleet->links[i].fd >= 0)
            socket_send(fleet->links[i].fd, outcome, sizeof *outcome,
                        clock_now() + TRANSFER_SECONDS);
}

void fleet_report(struct fleet *fleet, const struct outcome *outcome)
{
    if (!fleet->is_host || outcome->exit_code != 0 || --fleet->running == 0)
        send_to_all(fleet, outcome);
}

static struct outcome receive(struct fleet *fleet, int node)
{
    struct pollfd *link = &fleet->links[node];
    struct outcome outcome;

    if (socket_receive(link->fd, &outcome, sizeof outcome, clock_now() + TRANSFER_SECONDS) < 0) {
        fd_close(&link->fd);
        return outcome_of_error(
            error_set(ECONNRESET, "the launcher of node %d was killed or cut off", node));
    }
    link->events = 0; /* it has no more to say, and may go */
    outcome.text[ERROR_MAX - 1] = '\0';
    return outcome;
}

void fleet_listen(struct fleet *fleet, struct outcome *outcome)
{
    for (int node = 0; node < fleet->link_count; node++) {
        struct pollfd *link = &fleet->links[node];

        if (link->revents && !link->events)
            fd_close(&link->fd);
        if (!link->revents || link->fd < 0)
            continue;

        struct outcome heard = receive(fleet, node);
        if (fleet->is_host)
            fleet_report(fleet, &heard);
        else
            fleet->running = 0;
        if (outcome->exit_code == 0)
            *outcome = heard;
    }
}

bool fleet_is_done(const struct fleet *fleet)
{
    return fleet->running == 0;
}

void fleet_leave(struct fleet *fleet)
{
    for (int i = 0; i < fleet->link_count; i++)
        fd_close(&fleet->links[i].fd);
    free(fleet->links ? fleet->links - 1 : NULL);
    port_locks_close(&fleet->locks);
    *fleet = (struct fleet){.locks = fleet->locks};
}
