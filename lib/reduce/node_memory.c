/*
 * Getting a node's ranks into one piece of memory. It is a memfd, passed over a socket: it has no
 * name for another user to open, needs no room in /dev/shm, and goes with its last holder.
 */
#include "reduce/node.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lobby.h"
#include "base/socket.h"
#include "base/text.h"

#define DOOR_PURPOSE "distspawn node 1"

static size_t desk_offset(int id)
{
    return sizeof(struct node_hall) + id * sizeof(struct node_desk);
}

int node_open_door(struct lobby **door, struct card_head *head)
{
    struct sockaddr_un address;
    char name[SECRET_MAX], key[SECRET_MAX];
    struct pass pass;
    int rc = secret_create(name);

    if (rc < 0 || (rc = secret_create(key)) < 0)
        return rc;
    text_format(head->door, sizeof head->door, "distspawn-%.24s", name);
    text_copy(head->door_key, sizeof head->door_key, key);
    pass_init(&pass, DOOR_PURPOSE, head->door_key);

    socklen_t length = socket_abstract_address(&address, head->door);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, length) == 0 && listen(fd, SOMAXCONN) == 0)
        return lobby_create(door, fd, &pass, sizeof(int32_t));
    rc = error_errno("cannot make a socket for the node's ranks");
    fd_close(&fd);
    return rc;
}

/* Each rank allocates the pages that it will write, which puts them on its own NUMA node. */
static int move_in(struct node *node)
{
    struct flock life = {.l_type = F_WRLCK, .l_start = node->me, .l_len = 1};
    off_t start = node->me == 0 ? 0 : (off_t)desk_offset(node->me);
    off_t size = (off_t)desk_offset(node->me + 1) - start;
    int rc;

    /* Allocating now makes a shortage an error here, and not a SIGBUS later. */
    while ((rc = fallocate(node->memory, 0, start, size)) < 0 && errno == EINTR)
        continue;
    if (rc < 0)
        return error_errno("cannot allocate %zu MiB of shared memory", howmany((size_t)size, MIB));

    void *memory =
        mmap(NULL, desk_offset(node->size), PROT_READ | PROT_WRITE, MAP_SHARED, node->memory, 0);
    if (memory == MAP_FAILED)
        return error_errno("cannot map the node's shared memory");
    node->hall = memory;
    /* Data loaders that the program forks need none of it. They do not inherit the lock either. */
    madvise(memory, desk_offset(node->size), MADV_DONTFORK);
    if (fcntl(node->memory, F_SETLK, &life) < 0)
        return error_errno("cannot lock the node's shared memory");
    getcpu(NULL, &node->hall->desks[node->me].numa);
    node->hall->desks[node->me].joined = true;
    return 0;
}

struct parcel {
    char byte;
    struct iovec data;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
};

static struct cmsghdr *parcel_init(struct parcel *parcel)
{
    *parcel = (struct parcel){
        .data = {&parcel->byte, 1},
        .message = {.msg_iov = &parcel->data,
                    .msg_iovlen = 1,
                    .msg_control = parcel->control,
                    .msg_controllen = sizeof parcel->control},
    };
    return (struct cmsghdr *)parcel->control;
}

static bool hand_over(int fd, int memory)
{
    struct parcel parcel;
    struct cmsghdr *header = parcel_init(&parcel);
    struct ucred guest;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &guest, &(socklen_t){sizeof guest}) < 0 ||
        guest.uid != geteuid())
        return false;
    header->cmsg_len = CMSG_LEN(sizeof memory);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &memory, sizeof memory);
    return sendmsg(fd, &parcel.message, MSG_NOSIGNAL) == 1;
}

/* A rank that never comes is named by the first sync. */
static int serve_door(const struct node *node, struct lobby *door)
{
    double deadline = clock_now() + node->timeout;
    int32_t rank;

    for (int served = 1; served < node->size && clock_now() < deadline;) {
        int fd = lobby_admit(door, &rank);

        if (fd == -EAGAIN) {
            socket_await(lobby_fd(door), POLLIN, deadline);
            continue;
        }
        if (fd < 0)
            return fd;
        served++;
        hand_over(fd, node->memory);
        close(fd);
    }
    return 0;
}

int node_create(struct node *node, struct lobby *door)
{
    node->memory = memfd_create("distspawn", MFD_CLOEXEC);
    if (node->memory < 0 || ftruncate(node->memory, (off_t)desk_offset(node->size)) < 0)
        return error_errno("cannot make the node's shared memory");

    int rc = move_in(node);
    return rc < 0 ? rc : serve_door(node, door);
}

static int receive_memory(const struct node *node, int fd)
{
    double deadline = clock_now() + node->timeout;
    int32_t rank = node->card->ranks[node->me];
    struct parcel parcel;
    struct cmsghdr *header = parcel_init(&parcel);
    struct pass pass;
    int memory;

    pass_init(&pass, DOOR_PURPOSE, node->card->head.door_key);
    int rc = pass_present(fd, &pass, &rank, sizeof rank, deadline);
    if (rc < 0 || (rc = socket_await(fd, POLLIN, deadline)) < 0)
        return rc;
    if (recvmsg(fd, &parcel.message, MSG_CMSG_CLOEXEC) != 1 || header->cmsg_type != SCM_RIGHTS)
        return -ECONNRESET;
    memcpy(&memory, CMSG_DATA(header), sizeof memory);
    return memory;
}

int node_fetch(struct node *node)
{
    const struct card *card = node->card;
    struct sockaddr_un address;
    socklen_t length = socket_abstract_address(&address, card->head.door);
    int fd =
        socket_connect_address((struct sockaddr *)&address, length, clock_now() + node->timeout);
    int memory = fd < 0 ? fd : receive_memory(node, fd);

    fd_close(&fd);
    if (memory == -ETIMEDOUT)
        return error_set(ETIMEDOUT, "rank %d on %s stalled while starting", card->ranks[0],
                         card->head.name);
    if (memory < 0)
        return error_set(ECONNRESET,
                         "rank %d on %s died while starting, or is in another container's network",
                         card->ranks[0], card->head.name);
    node->memory = memory;
    return move_in(node);
}

int node_settle(struct node *node)
{
    const struct node_desk *desks = node->hall->desks;
    int rc = node_sync(node, NULL);

    node->is_close_pair = node->size == 2 && desks[0].numa == desks[1].numa;
    return rc;
}

void node_leave(struct node *node)
{
    if (node->hall) {
        node->hall->desks[node->me].finished = true;
        munmap(node->hall, desk_offset(node->size));
    }
    node->hall = NULL;
    fd_close(&node->memory);
}
