/* What the launcher of node 0 hears from another: its application, and then its outcome. */
#include "spawn/fleet_meet.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pollfd links[2] = {{.fd = -1}, {.fd = -1}};
    struct fleet fleet = {.is_host = true, .link_count = 2, .links = links, .running = 2};
    struct meeting meeting = {&fleet, &(struct site){.node_count = 2}};
    struct application guest;
    struct outcome outcome = {0};
    int workers[2] = {1};

    if (size < sizeof guest)
        return 0;
    memcpy(&guest, data, sizeof guest);
    if (enrol(&meeting, connection_saying(data + sizeof guest, size - sizeof guest), &guest,
              workers) == 1) {
        assert(workers[1] > 0 && workers[1] <= LOCAL_TASKS_MAX);
        links[1].revents = POLLIN;
        fleet_listen(&fleet, &outcome);
        assert(ENDS_WITHIN(outcome.text));
    }
    fd_close(&links[1].fd);
    return 0;
}
