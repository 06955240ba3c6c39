/* What rank 0 is told by a rank that has the secret: a message as its hello, and then the rest. */
#include "boot/tcp_serve.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct client clients[2] = {{.present = true, {.size = 2}}};
    struct pollfd fds[2] = {0};
    struct server server = {2, 1, .deadline = clock_now() + 1, .clients = clients, .fds = fds};
    struct peer_table peer_table = {0};
    int hello_size = size < MESSAGE_HEADER_SIZE ? -1 : message_size((const char *)data, size);

    if (hello_size < 0)
        return 0;

    struct message hello = message_open((const char *)data, hello_size);
    add_client(&server, connection_saying(data + hello_size, size - hello_size), &hello);
    if (server.present == 2 && send_replies(&server, 0, &peer_table) == 0)
        assert(peer_table_find(&peer_table, 0) >= 0);
    peer_table_clear(&peer_table);
    return 0;
}
