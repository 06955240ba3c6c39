/* What the launcher of node 0 hears from another: its hello, and then its outcome. */
#include "control/coordinator_join.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pollfd links[2] = {{.fd = -1}, {.fd = -1}};
    struct coordinator coordinator = {
        .is_coordinator = true, .link_count = 2, .links = links, .running = 2};
    struct join join = {&coordinator, &(struct node_info){.node_count = 2}};
    struct node_hello hello;
    struct outcome outcome = {0};
    int workers[2] = {1};

    if (size < sizeof hello)
        return 0;
    memcpy(&hello, data, sizeof hello);
    if (add_node(&join, connection_saying(data + sizeof hello, size - sizeof hello), &hello,
                 workers) == 1) {
        assert(workers[1] > 0 && workers[1] <= LOCAL_TASKS_MAX);
        links[1].revents = POLLIN;
        coordinator_listen(&coordinator, &outcome);
        assert(ENDS_WITHIN(outcome.text));
    }
    fd_close(&links[1].fd);
    return 0;
}
