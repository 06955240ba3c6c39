/* A stranger at a listener: it gets in with the pass and a whole hello, and only so. */
#include "base/lobby.h"
#include "base/clock.h"
#include "base/socket.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct sockaddr_un address;
    socklen_t length = socket_abstract_address(&address, "distspawn fuzz");
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), admitted = -1;
    struct lobby *lobby;
    struct pass pass;
    char hello[8];

    if (pass_init(&pass, "fuzz", "secret") < 0 ||
        bind(listener, (struct sockaddr *)&address, length) < 0 || listen(listener, 1) < 0 ||
        lobby_create(&lobby, listener, &pass, sizeof hello) < 0)
        abort();

    int guest = socket_connect_address((struct sockaddr *)&address, length, clock_now() + 1);
    socket_send(guest, data, size, clock_now() + 1);
    for (int attempt = 0; attempt < 3 && admitted < 0; attempt++)
        admitted = lobby_admit(lobby, hello);
    assert((admitted >= 0) ==
           (size >= sizeof pass + sizeof hello && memcmp(data, &pass, sizeof pass) == 0));
    fd_close(&admitted);
    fd_close(&guest);
    lobby_destroy(lobby);
    return 0;
}
