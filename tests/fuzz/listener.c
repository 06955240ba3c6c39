/* A stranger at a listener: it gets in with the secret and a whole hello, and only so. */
#include "net/listener.h"
#include "base/clock.h"
#include "base/macros.h"
#include "net/socket.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct sockaddr_un address;
    socklen_t length = socket_abstract_address(&address, "distspawn fuzz");
    int listen_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), admitted = -1;
    struct listener *listener;
    struct handshake handshake;
    struct message hello;

    if (handshake_init(&handshake, "fuzz", "secret") < 0 ||
        bind(listen_fd, (struct sockaddr *)&address, length) < 0 || listen(listen_fd, 1) < 0 ||
        listener_create(&listener, listen_fd, &handshake) < 0)
        abort();

    int client = socket_connect_address((struct sockaddr *)&address, length, clock_now() + 1);
    socket_send(client, data, size, clock_now() + 1);
    for (int attempt = 0; attempt < 3 && admitted < 0; attempt++)
        admitted = listener_accept(listener, &hello);

    struct message right = handshake_start_hello(&handshake);
    size_t fields = right.frame.size - MESSAGE_HEADER_SIZE;
    bool is_right =
        size >= right.frame.size &&
        message_size((const char *)data, MIN(size, LISTENER_HELLO_MAX)) >= (int)right.frame.size &&
        memcmp(data + MESSAGE_HEADER_SIZE, right.end - fields, fields) == 0;
    /* A text may also end in NULs. */
    assert(admitted >= 0 ? memmem(data, size, "secret", 6) != NULL : !is_right);
    message_clear(&right);
    fd_close(&admitted);
    fd_close(&client);
    listener_destroy(listener);
    return 0;
}
