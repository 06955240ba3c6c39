/*
 * How the launchers learn that their job has ended. Each node sends its outcome to node 0, which
 * sends the first failure, or the success of all, back to every node. A link therefore carries one
 * outcome in each direction.
 */
#include "control/coordinator.h"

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

static void send_to_all(struct coordinator *coordinator, const struct outcome *outcome)
{
    if (coordinator->has_reported)
        return;
    coordinator->has_reported = true;
    for (int i = 0; i < coordinator->link_count; i++)
        if (coordinator->links[i].fd >= 0)
            socket_send(coordinator->links[i].fd, outcome, sizeof *outcome,
                        clock_now() + TRANSFER_SECONDS);
}

void coordinator_report(struct coordinator *coordinator, const struct outcome *outcome)
{
    if (!coordinator->is_coordinator || outcome->exit_code != 0 || --coordinator->running == 0)
        send_to_all(coordinator, outcome);
}

static struct outcome receive(struct coordinator *coordinator, int node)
{
    struct pollfd *link = &coordinator->links[node];
    struct outcome outcome;

    if (socket_receive(link->fd, &outcome, sizeof outcome, clock_now() + TRANSFER_SECONDS) < 0) {
        fd_close(&link->fd);
        return outcome_of_error(
            error_set(ECONNRESET, "the launcher of node %d was killed or cut off", node));
    }
    link->events = 0; /* nothing more will come, and a hang-up is now no error */
    outcome.text[ERROR_MAX - 1] = '\0';
    return outcome;
}

void coordinator_listen(struct coordinator *coordinator, struct outcome *outcome)
{
    for (int node = 0; node < coordinator->link_count; node++) {
        struct pollfd *link = &coordinator->links[node];

        if (link->revents && !link->events)
            fd_close(&link->fd);
        if (!link->revents || link->fd < 0)
            continue;

        struct outcome received = receive(coordinator, node);
        if (coordinator->is_coordinator)
            coordinator_report(coordinator, &received);
        else
            coordinator->running = 0;
        if (outcome->exit_code == 0)
            *outcome = received;
    }
}

bool coordinator_is_done(const struct coordinator *coordinator)
{
    return coordinator->running == 0;
}

void coordinator_leave(struct coordinator *coordinator)
{
    for (int i = 0; i < coordinator->link_count; i++)
        fd_close(&coordinator->links[i].fd);
    free(coordinator->links ? coordinator->links - 1 : NULL);
    port_locks_close(&coordinator->locks);
    *coordinator = (struct coordinator){.locks = coordinator->locks};
}
