#include "base/lobby.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/socket.h"
#include "base/text.h"

/* When all are taken, the guest who has waited longest loses its seat. */
#define SEATS 128

struct seat {
    int fd;
    size_t received;
    unsigned long arrival;
    char greeting[sizeof(struct pass) + LOBBY_HELLO_MAX];
};

struct lobby {
    int listener, epoll;
    struct pass pass;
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

int pass_init(struct pass *pass, const char *purpose, const char *secret)
{
    *pass = (struct pass){0};
    text_copy(pass->purpose, sizeof pass->purpose, purpose);
    if (!text_copy(pass->secret, sizeof pass->secret, secret ? secret : ""))
        return error_set(EINVAL, "DISTSPAWN_SECRET is longer than %d characters", SECRET_MAX - 1);
    return 0;
}

int pass_present(int fd, const struct pass *pass, const void *hello, size_t size, double deadline)
{
    char greeting[sizeof *pass + LOBBY_HELLO_MAX];

    memcpy(greeting, pass, sizeof *pass);
    memcpy(greeting + sizeof *pass, hello, size);
    return socket_send(fd, greeting, sizeof *pass + size, deadline);
}

/* Takes the same time wherever the difference is. */
static bool pass_matches(const struct pass *pass, const char *shown)
{
    volatile int difference = 0;

    for (size_t i = 0; i < sizeof *pass; i++)
        difference |= ((const char *)pass)[i] ^ shown[i];
    return difference == 0;
}

static int watch(struct lobby *lobby, int fd, struct seat *seat)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = seat};

    return epoll_ctl(lobby->epoll, EPOLL_CTL_ADD, fd, &event);
}

int lobby_create(struct lobby **out, int listener, const struct pass *pass, size_t hello_size)
{
    struct lobby *lobby = calloc(1, sizeof *lobby);

    if (!lobby) {
        close(listener);
        return error_no_memory();
    }
    lobby->listener = listener;
    lobby->pass = *pass;
    lobby->hello_size = hello_size;
    for (int i = 0; i < SEATS; i++)
        lobby->seats[i].fd = -1;
    lobby->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (lobby->epoll < 0 || watch(lobby, listener, NULL) < 0) {
        int rc = error_errno("cannot watch a socket");

        lobby_destroy(lobby);
        return rc;
    }
    *out = lobby;
    return 0;
}

void lobby_destroy(struct lobby *lobby)
{
    if (!lobby)
        return;
    for (int i = 0; i < SEATS; i++)
        fd_close(&lobby->seats[i].fd);
    fd_close(&lobby->listener);
    fd_close(&lobby->epoll);
    free(lobby);
}

int lobby_fd(const struct lobby *lobby)
{
    return lobby->epoll;
}

/* Returns the socket that sat there, or -1. */
static int vacate(struct lobby *lobby, struct seat *seat)
{
    int fd = seat->fd;

    if (fd >= 0)
        epoll_ctl(lobby->epoll, EPOLL_CTL_DEL, fd, NULL);
    seat->fd = -1;
    seat->received = seat->arrival = 0;
    return fd;
}

static void evict(struct lobby *lobby, struct seat *seat)
{
    fd_close(&(int){vacate(lobby, seat)});
}

static int seat_newcomer(struct lobby *lobby)
{
    struct seat *seat = lobby->seats;
    int fd = accept4(lobby->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        return error_set(EMFILE, "too many open files to accept a connection; raise ulimit -n");
    if (fd < 0)
        return 0;
    for (int i = 1; i < SEATS; i++)
        if (lobby->seats[i].arrival < seat->arrival)
            seat = &lobby->seats[i];
    evict(lobby, seat);
    seat->fd = fd;
    seat->arrival = ++lobby->arrivals;
    if (watch(lobby, fd, seat) < 0)
        evict(lobby, seat);
    return 0;
}

/* True once the guest has said all, and is welcome. */
static bool hear(struct lobby *lobby, struct seat *seat)
{
    size_t size = sizeof lobby->pass + lobby->hello_size;
    ssize_t got = recv(seat->fd, seat->greeting + seat->received, size - seat->received, 0);

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (got > 0 && (seat->received += got) < size)
        return false;
    if (got > 0 && pass_matches(&lobby->pass, seat->greeting))
        return true;
    evict(lobby, seat);
    return false;
}

int lobby_admit(struct lobby *lobby, void *hello)
{
    struct epoll_event event;

    /* Bounded, so that a flood cannot keep the caller from its deadline. */
    for (int i = 0; i < SEATS && epoll_wait(lobby->epoll, &event, 1, 0) == 1; i++) {
        struct seat *seat = event.data.ptr;
        int rc = seat ? 0 : seat_newcomer(lobby);

        if (rc < 0)
            return rc;
        if (seat && hear(lobby, seat)) {
            memcpy(hello, seat->greeting + sizeof lobby->pass, lobby->hello_size);
            return vacate(lobby, seat);
        }
    }
    return -EAGAIN;
}
