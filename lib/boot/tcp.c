#include "boot/tcp.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"
#include "boot/rendezvous_file.h"

#define GRACE_SECONDS 2 /* for rank 0's verdict to arrive */
#define REJECTIONS_MAX 8

/* Launchers that share a machine, as in a trial of --nnodes, still make separate nodes. */
static void identify_host(struct hello *hello, const struct rank_info *rank_info)
{
    struct stat network = {0};
    char boot_id[40];

    text_read_file(boot_id, sizeof boot_id, "/proc/sys/kernel/random/boot_id");
    stat("/proc/self/ns/net", &network);
    text_format(hello->host, sizeof hello->host, "%d %s %ju %s", rank_info->node_index, boot_id,
                (uintmax_t)network.st_ino, *boot_id ? "" : hello->head.name);
}

struct attempt {
    const struct hello *hello;
    const char *address;
    double deadline;
};

/* Returns a socket on which rank 0 has acknowledged us. -EACCES means that it hung up instead. */
static int request_segment(const struct attempt *attempt, const char *host, int port,
                           const char *secret, double seconds)
{
    double deadline = MIN(attempt->deadline, clock_now() + seconds);
    struct hello hello = *attempt->hello;
    struct handshake handshake;
    int rc = handshake_init(&handshake, TCP_PROTOCOL, secret);
    int fd = rc < 0 ? rc : socket_connect(host, port, deadline);

    if (fd < 0)
        return fd;
    hello.timeout_ms = (int32_t)MIN((attempt->deadline - clock_now()) * 1000, INT32_MAX);
    rc = handshake_send(fd, &handshake, &hello, sizeof hello, deadline);
    if (rc == 0)
        rc = socket_send(fd, attempt->address, hello.head.address_size, deadline);
    if (rc == 0)
        rc = socket_receive(fd, &(char){0}, 1, deadline);
    if (rc == 0)
        return fd;
    close(fd);
    if (rc == -ETIMEDOUT)
        return error_set(ETIMEDOUT, "%s port %d does not answer", host, port);
    return error_set(EACCES,
                     "%s port %d turns us away; is DISTSPAWN_SECRET the same for all ranks, and "
                     "is DISTSPAWN_PORT free of other jobs?",
                     host, port);
}

/* A stale file leads nowhere, so it is read again until rank 0 has replaced it. */
static int follow_rendezvous_file(const struct attempt *attempt, const char *path)
{
    struct rendezvous_file rendezvous_file;
    int rc = rendezvous_file_read(&rendezvous_file, path), fd = -EHOSTUNREACH;

    if (rc < 0)
        return rc;
    for (int i = 0; fd < 0 && i < rendezvous_file.host_count; i++)
        fd = request_segment(attempt, rendezvous_file.hosts[i], rendezvous_file.port,
                             rendezvous_file.secret, 5);
    return fd;
}

static int reach_rank_zero(const struct attempt *attempt, const struct rank_info *rank_info)
{
    const struct settings *settings = &rank_info->settings;
    const struct endpoint *master = &settings->endpoint;
    bool by_file = settings->rendezvous == RENDEZVOUS_FILE;
    double pause = 0.001;

    for (int rejections = 0;;) {
        int fd = by_file ? follow_rendezvous_file(attempt, settings->path)
                         : request_segment(attempt, master->host, master->port, rank_info->secret,
                                           settings->timeout);

        if (fd >= 0)
            return fd;
        /* One rejection may be a full lobby. A name that does not exist will not come to. */
        if (!by_file &&
            (fd == -EINVAL || fd == -ENXIO || (fd == -EACCES && ++rejections == REJECTIONS_MAX)))
            return fd;
        if (clock_now() + pause > attempt->deadline)
            return error_set(ETIMEDOUT, "rank 0 did not arrive within %g s: %s", settings->timeout,
                             error_text());
        clock_sleep(pause);
        pause = MIN(pause * 1.5, 0.2);
    }
}

static int await_reply(struct peer_table *peer_table, int fd, int world_size, double deadline)
{
    struct reply reply;
    char *body = NULL;
    int rc = socket_receive(fd, &reply, sizeof reply, deadline);

    if (rc == 0 && (reply.size > TCP_BODY_MAX || !(body = calloc(1, reply.size + 1))))
        return error_set(EPROTO, "rank 0's answer is too large, at %u bytes", reply.size);
    if (rc == 0)
        rc = socket_receive(fd, body, reply.size, deadline);
    if (rc == 0 && reply.status < 0)
        rc = error_set(reply.status > -4096 ? -reply.status : EPROTO, "%s", body);
    else if (rc == 0)
        rc = peer_table_read(peer_table, body, reply.size, world_size);
    else
        rc = error_set(rc == -ETIMEDOUT ? ETIMEDOUT : ECONNRESET, "rank 0 %s at the rendezvous",
                       rc == -ETIMEDOUT ? "stalled" : "died");
    free(body);
    return rc;
}

static int serve(struct peer_table *peer_table, const struct rank_info *rank_info,
                 const struct hello *hello, const char *address)
{
    const struct settings *settings = &rank_info->settings;
    bool by_file = settings->rendezvous == RENDEZVOUS_FILE;
    int listen_fd = socket_listen(by_file ? 0 : settings->endpoint.port);
    char secret[SECRET_MAX];
    struct handshake handshake;

    if (listen_fd < 0)
        return error_set(-listen_fd, "%s; set DISTSPAWN_PORT to a free one", error_text());

    int rc = by_file ? rendezvous_file_write(settings->path, socket_port(listen_fd), secret) : 0;
    if (rc == 0)
        rc = handshake_init(&handshake, TCP_PROTOCOL, by_file ? secret : rank_info->secret);
    if (rc < 0) {
        close(listen_fd);
        return rc;
    }
    rc = tcp_serve(peer_table, listen_fd, &handshake, hello, address, settings->timeout);
    if (by_file)
        rendezvous_file_remove(settings->path, secret);
    return rc;
}

int tcp_exchange(struct peer_table *peer_table, const struct rank_info *rank_info,
                 peer_info_maker *make, void *context)
{
    struct hello hello = {
        .rank = rank_info->rank, .size = rank_info->size, .local_id = rank_info->local_id};
    struct peer_info peer_info = {0};

    if (rank_info->local_id == 0)
        make(&peer_info, rank_info, context);
    hello.head = peer_info.head;
    gethostname(hello.head.name, sizeof hello.head.name - 1);
    identify_host(&hello, rank_info);
    if (rank_info->rank == 0)
        return serve(peer_table, rank_info, &hello, peer_info.address);

    struct attempt attempt = {&hello, peer_info.address, clock_now() + rank_info->settings.timeout};
    int fd = reach_rank_zero(&attempt, rank_info);
    if (fd < 0)
        return fd;

    int rc = await_reply(peer_table, fd, rank_info->size, attempt.deadline + GRACE_SECONDS);
    close(fd);
    return rc;
}
