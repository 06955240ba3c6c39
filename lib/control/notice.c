#include "control/notice.h"

#include <limits.h>
#include <stdlib.h>

#include "base/clock.h"
#include "net/socket.h"

void notice_codec(struct message *message, struct notice *notice)
{
    message_int(message, &notice->rank, 0, INT_MAX);
    message_int(message, &notice->value, 0, INT_MAX);
}

int notice_send(struct notice notice)
{
    const char *name = getenv("DISTSPAWN_SUPERVISOR");
    int fd = name ? socket_connect_local(name, clock_now()) : -1;

    if (fd < 0)
        return -1;

    struct message message = message_start(notice.type);
    notice_codec(&message, &notice);
    message_send(fd, &message, clock_now());
    return fd;
}
