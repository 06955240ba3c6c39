/* Kept apart because it needs NSS, which the static supervisor must not link. */
#include "net/socket.h"

#include <errno.h>
#include <netdb.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

int socket_connect(const char *host, int port, double deadline)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *addresses;
    char service[8];
    int left = 0, fd = -EHOSTUNREACH;

    text_format(service, sizeof service, "%d", port);
    errno = 0;

    int rc = getaddrinfo(host, service, &hints, &addresses);
    /* A resolver that cannot open its files may claim that the name does not exist. */
    if (rc != 0 && (errno == EMFILE || errno == ENFILE))
        return error_errno("cannot resolve %s", host);
    if (rc != 0)
        return error_set(rc == EAI_AGAIN ? EAGAIN : ENXIO, "cannot resolve %s: %s", host,
                         gai_strerror(rc));
    for (const struct addrinfo *a = addresses; a; a = a->ai_next)
        left++;
    /* Each address gets a share of the time, so that one which drops packets cannot use it all. */
    for (const struct addrinfo *a = addresses; a && fd < 0; a = a->ai_next)
        fd = socket_connect_address(a->ai_addr, a->ai_addrlen,
                                    clock_now() + (deadline - clock_now()) / left--);
    freeaddrinfo(addresses);
    errno = -fd;
    return fd >= 0 ? fd : error_errno("cannot connect to %s port %d", host, port);
}
