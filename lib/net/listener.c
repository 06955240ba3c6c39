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

/* When all slots are in use, a new connection replaces the oldest one. */
#define PENDING_MAX 128

/* A slot for a connection that has not yet sent its whole handshake and hello. */
struct pending {
    int fd; /* -1 in a free slot */
    size_t received;
    unsigned long arrival; /* counts from 1; 0 in a free slot, so that those are used first */
    char message[sizeof(struct handshake) + LISTENER_HELLO_MAX];
};

struct listener {
    int listen_fd, epoll;
    struct handshake handshake;
    size_t hello_size;
    unsigned long arrivals;
    struct pending slots[PENDING_MAX];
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
    char message[sizeof *handshake + LISTENER_HELLO_MAX];

    memcpy(message, handshake, sizeof *handshake);
    memcpy(message + sizeof *handshake, hello, size);
    return socket_send(fd, message, sizeof *handshake + size, deadline);
}

/* Compares in constant time, so that timing does not reveal the secret. */
static bool handshake_matches(const struct handshake *handshake, const char *received)
{
    volatile int difference = 0;

    for (size_t i = 0; i < sizeof *handshake; i++)
        difference |= ((const char *)handshake)[i] ^ received[i];
    return difference == 0;
}

/* The slot is NULL for the listening socket. */
static int watch_fd(struct listener *listener, int fd, struct pending *slot)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = slot};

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
    for (int i = 0; i < PENDING_MAX; i++)
        listener->slots[i].fd = -1;
    listener->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (listener->epoll < 0 || watch_fd(listener, listen_fd, NULL) < 0) {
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
    for (int i = 0; i < PENDING_MAX; i++)
        fd_close(&listener->slots[i].fd);
    fd_close(&listener->listen_fd);
    fd_close(&listener->epoll);
    free(listener);
}

int listener_fd(const struct listener *listener)
{
    return listener->epoll;
}

/* Frees the slot without closing its socket. Returns that socket, or -1. */
static int release_slot(struct listener *listener, struct pending *slot)
{
    int fd = slot->fd;

    if (fd >= 0)
        epoll_ctl(listener->epoll, EPOLL_CTL_DEL, fd, NULL);
    slot->fd = -1;
    slot->received = slot->arrival = 0;
    return fd;
}

static void drop_connection(struct listener *listener, struct pending *slot)
{
    fd_close(&(int){release_slot(listener, slot)});
}

static int accept_connection(struct listener *listener)
{
    struct pending *slot = listener->slots;
    int fd = accept4(listener->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        return error_set(EMFILE, "too many open files to accept a connection; raise ulimit -n");
    if (fd < 0)
        return 0;
    for (int i = 1; i < PENDING_MAX; i++)
        if (listener->slots[i].arrival < slot->arrival)
            slot = &listener->slots[i];
    drop_connection(listener, slot);
    slot->fd = fd;
    slot->arrival = ++listener->arrivals;
    if (watch_fd(listener, fd, slot) < 0)
        drop_connection(listener, slot);
    return 0;
}

/*
 * Reads what has arrived. Returns true once the message is complete and its handshake is right.
 * Drops a connection that has closed or whose handshake is wrong.
 */
static bool receive_handshake(struct listener *listener, struct pending *slot)
{
    size_t size = sizeof listener->handshake + listener->hello_size;
    ssize_t got = recv(slot->fd, slot->message + slot->received, size - slot->received, 0);

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (got > 0 && (slot->received += got) < size)
        return false;
    if (got > 0 && handshake_matches(&listener->handshake, slot->message))
        return true;
    drop_connection(listener, slot);
    return false;
}

int listener_accept(struct listener *listener, void *hello)
{
    struct epoll_event event;

    /*
     * The loop is bounded, so that a flood of connections cannot make the caller miss a deadline.
     */
    for (int i = 0; i < PENDING_MAX && epoll_wait(listener->epoll, &event, 1, 0) == 1; i++) {
        struct pending *slot = event.data.ptr;
        int rc = slot ? 0 : accept_connection(listener);

        if (rc < 0)
            return rc;
        if (slot && receive_handshake(listener, slot)) {
            memcpy(hello, slot->message + sizeof listener->handshake, listener->hello_size);
            return release_slot(listener, slot);
        }
    }
    return -EAGAIN;
}
