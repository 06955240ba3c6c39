/* A stranger at a listener: it gets in with the secret and a whole hello, and only so. */
#include "net/listener.h"
#include "base/clock.h"
#include "net/socket.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct sockaddr_un address;
    socklen_t length = socket_abstract_address(&address, "distspawn fuzz");
    int listen_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), admitted = -1;
    struct listener *listener;
    struct handshake handshake;
    char hello[8];

    if (handshake_init(&handshake, "fuzz", "secret") < 0 ||
        bind(listen_fd, (struct sockaddr *)&address, length) < 0 || listen(listen_fd, 1) < 0 ||
        listener_create(&listener, listen_fd, &handshake, sizeof hello) < 0)
        abort();

    int client = socket_connect_address((struct sockaddr *)&address, length, clock_now() + 1);
    socket_send(client, data, size, clock_now() + 1);
    for (int attempt = 0; attempt < 3 && admitted < 0; attempt++)
        admitted = listener_accept(listener, hello);
    assert((admitted >= 0) == (size >= sizeof handshake + sizeof hello &&
                               memcmp(data, &handshake, sizeof handshake) == 0));
    fd_close(&admitted);
    fd_close(&client);
    listener_destroy(listener);
    return 0;
}
