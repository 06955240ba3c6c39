#include "net/loop.h"

#include <errno.h>

#include "base/clock.h"
#include "base/error.h"
#include "net/socket.h"

int loop_open(struct loop *loop)
{
    loop->epoll = epoll_create1(EPOLL_CLOEXEC);
    return loop->epoll < 0 ? error_errno("cannot make an event loop") : 0;
}

int loop_watch(struct loop *loop, struct watch *watch, unsigned events)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};
    int change = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

    if (events != watch->events && epoll_ctl(loop->epoll, change, watch->fd, &event) < 0)
        return -errno;
    watch->events = events;
    return 0;
}

void loop_close_watch(struct loop *loop, struct watch *watch)
{
    loop_watch(loop, watch, 0);
    fd_close(&watch->fd);
}

int loop_run_once(struct loop *loop, double deadline)
{
    struct epoll_event event;

    if (epoll_wait(loop->epoll, &event, 1, isinf(deadline) ? -1 : clock_ms_until(deadline)) != 1)
        return 0;

    struct watch *watch = event.data.ptr;
    watch->on_ready(watch);
    return 1;
}
