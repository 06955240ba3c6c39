#include "net/listener.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"
#include "net/socket.h"

/* When all are taken, the guest who has waited longest loses its seat. */
#define SEATS 128

struct seat {
    int fd;
    size_t received;
    unsigned long arrival;
    char greeting[sizeof(struct handshake) + LISTENER_HELLO_MAX];
};

struct listener {
    int listen_fd, epoll;
    struct handshake handshake;
    size_t hello_size;
    unsigned long arrivals;
    struct seat seats[SEATS];
};

int secret_create(char secret[SECRET_MAX])
{
    unsigned long long bits[2];

    if (getrandom(bits, sizeof bits, 0) != sizeof bits)
        return error_errno("cannot get random bytes");
    text_format(secret, SECRET_MAX, "%016llx%016llx", bits[0], bits[1]);
    return 0;
}

int handshake_init(struct handshake *handshake, const char *protocol, const char *secret)
{
    *handshake = (struct handshake){0};
    text_copy(handshake->protocol, sizeof handshake->protocol, protocol);
    if (!text_copy(handshake->secret, sizeof handshake->secret, secret ? secret : ""))
        return error_set(EINVAL, "DISTSPAWN_SECRET is longer than %d characters", SECRET_MAX - 1);
    return 0;
}

int handshake_send(int fd, const struct handshake *handshake, const void *hello, size_t size,
                   double deadline)
{
    char greeting[sizeof *handshake + LISTENER_HELLO_MAX];

    memcpy(greeting, handshake, sizeof *handshake);
    memcpy(greeting + sizeof *handshake, hello, size);
    return socket_send(fd, greeting, sizeof *handshake + size, deadline);
}

/* Takes the same time wherever the difference is. */
static bool handshake_matches(const struct handshake *handshake, const char *shown)
{
    volatile int difference = 0;

    for (size_t i = 0; i < sizeof *handshake; i++)
        difference |= ((const char *)handshake)[i] ^ shown[i];
    return difference == 0;
}

static int watch(struct listener *listener, int fd, struct seat *seat)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = seat};

    return epoll_ctl(listener->epoll, EPOLL_CTL_ADD, fd, &event);
}

int listener_create(struct listener **out, int listen_fd, const struct handshake *handshake,
                    size_t hello_size)
{
    struct listener *listener = calloc(1, sizeof *listener);

    if (!listener) {
        close(listen_fd);
        return error_no_memory();
    }
    listener->listen_fd = listen_fd;
    listener->handshake = *handshake;
    listener->hello_size = hello_size;
    for (int i = 0; i < SEATS; i++)
        listener->seats[i].fd = -1;
    listener->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (listener->epoll < 0 || watch(listener, listen_fd, NULL) < 0) {
        int rc = error_errno("cannot watch a socket");

        listener_destroy(listener);
        return rc;
    }
    *out = listener;
    return 0;
}

void listener_destroy(struct listener *listener)
{
    if (!listener)
        return;
    for (int i = 0; i < SEATS; i++)
        fd_close(&listener->seats[i].fd);
    fd_close(&listener->listen_fd);
    fd_close(&listener->epoll);
    free(listener);
}

int listener_fd(const struct listener *listener)
{
    return listener->epoll;
}

/* Returns the socket that sat there, or -1. */
static int vacate(struct listener *listener, struct seat *seat)
{
    int fd = seat->fd;

    if (fd >= 0)
        epoll_ctl(listener->epoll, EPOLL_CTL_DEL, fd, NULL);
    seat->fd = -1;
    seat->received = seat->arrival = 0;
    return fd;
}

static void evict(struct listener *listener, struct seat *seat)
{
    fd_close(&(int){vacate(listener, seat)});
}

static int seat_newcomer(struct listener *listener)
{
    struct seat *seat = listener->seats;
    int fd = accept4(listener->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        return error_set(EMFILE, "too many open files to accept a connection; raise ulimit -n");
    if (fd < 0)
        return 0;
    for (int i = 1; i < SEATS; i++)
        if (listener->seats[i].arrival < seat->arrival)
            seat = &listener->seats[i];
    evict(listener, seat);
    seat->fd = fd;
    seat->arrival = ++listener->arrivals;
    if (watch(listener, fd, seat) < 0)
        evict(listener, seat);
    return 0;
}

/* True once the guest has said all, and is welcome. */
static bool hear(struct listener *listener, struct seat *seat)
{
    size_t size = sizeof listener->handshake + listener->hello_size;
    ssize_t got = recv(seat->fd, seat->greeting + seat->received, size - seat->received, 0);

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (got > 0 && (seat->received += got) < size)
        return false;
    if (got > 0 && handshake_matches(&listener->handshake, seat->greeting))
        return true;
    evict(listener, seat);
    return false;
}

int listener_accept(struct listener *listener, void *hello)
{
    struct epoll_event event;

    /* Bounded, so that a flood cannot keep the caller from its deadline. */
    for (int i = 0; i < SEATS && epoll_wait(listener->epoll, &event, 1, 0) == 1; i++) {
        struct seat *seat = event.data.ptr;
        int rc = seat ? 0 : seat_newcomer(listener);

        if (rc < 0)
            return rc;
        if (seat && hear(listener, seat)) {
            memcpy(hello, seat->greeting + sizeof listener->handshake, listener->hello_size);
            return vacate(listener, seat);
        }
    }
    return -EAGAIN;
}
