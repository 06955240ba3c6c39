/* What rank 0 is told by a rank that has the secret. */
#include "boot/tcp_serve.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct client clients[2] = {{.present = true, {.size = 2}, ""}};
    struct pollfd fds[2] = {0};
    struct server server = {2, 1, .deadline = clock_now() + 1, .clients = clients, .fds = fds};
    struct peer_table peer_table = {0};
    struct hello hello;

    if (size < sizeof hello)
        return 0;
    memcpy(&hello, data, sizeof hello);
    add_client(&server, connection_saying(data + sizeof hello, size - sizeof hello), &hello);
    if (server.present == 2 && send_replies(&server, make_peer_table(&server), &peer_table) == 0)
        assert(peer_table_find(&peer_table, 0) >= 0);
    peer_table_clear(&peer_table);
    free(server.body);
    return 0;
}
