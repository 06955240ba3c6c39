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

#define GRACE_SECONDS 2 /* past the deadline, for rank 0's error message to arrive */
#define REJECTIONS_MAX 8

/*
 * The key includes the node index, so that launchers which share a machine, as in a trial of
 * --nnodes, still count as separate nodes.
 */
static void set_node_key(struct hello *hello, const struct rank_info *info)
{
    struct stat network = {0};
    char boot_id[40];

    text_read_file(boot_id, sizeof boot_id, "/proc/sys/kernel/random/boot_id");
    stat("/proc/self/ns/net", &network);
    text_format(hello->node_key, sizeof hello->node_key, "%d %s %ju %s", info->node_index, boot_id,
                (uintmax_t)network.st_ino, *boot_id ? "" : hello->head.name);
}

struct attempt {
    const struct hello *hello;
    const char *address;
    double deadline;
};

/*
 * Connects to rank 0, and returns the socket once rank 0 has acknowledged the hello. -EACCES means
 * that it closed the connection instead.
 */
static int send_hello(const struct attempt *attempt, const char *host, int port, const char *secret,
                      double seconds)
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

/* The file may be left from an earlier job, so each attempt reads it afresh. */
static int connect_by_file(const struct attempt *attempt, const char *path)
{
    struct rendezvous_file file;
    int rc = rendezvous_file_read(&file, path), fd = -EHOSTUNREACH;

    if (rc < 0)
        return rc;
    for (int i = 0; fd < 0 && i < file.host_count; i++)
        fd = send_hello(attempt, file.hosts[i], file.port, file.secret, 5);
    return fd;
}

static int connect_to_rank_zero(const struct attempt *attempt, const struct rank_info *info)
{
    const struct settings *settings = &info->settings;
    const struct endpoint *master = &settings->endpoint;
    bool by_file = settings->rendezvous == RENDEZVOUS_FILE;
    double pause = 0.001;

    for (int rejections = 0;;) {
        int fd = by_file ? connect_by_file(attempt, settings->path)
                         : send_hello(attempt, master->host, master->port, info->secret,
                                      settings->timeout);

        if (fd >= 0)
            return fd;
        /*
         * A rejection is retried a few times, because rank 0's listener may only have been full. A
         * host name that does not exist is final.
         */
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

static int await_reply(struct peer_table *table, int fd, int world_size, double deadline)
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
        rc = peer_table_read(table, body, reply.size, world_size);
    else
        rc = error_set(rc == -ETIMEDOUT ? ETIMEDOUT : ECONNRESET, "rank 0 %s at the rendezvous",
                       rc == -ETIMEDOUT ? "stalled" : "died");
    free(body);
    return rc;
}

static int serve(struct peer_table *table, const struct rank_info *info, const struct hello *hello,
                 const char *address)
{
    const struct settings *settings = &info->settings;
    bool by_file = settings->rendezvous == RENDEZVOUS_FILE;
    int listen_fd = socket_listen(by_file ? 0 : settings->endpoint.port);
    char secret[SECRET_MAX];
    struct handshake handshake;

    if (listen_fd < 0)
        return error_set(-listen_fd, "%s; set DISTSPAWN_PORT to a free one", error_text());

    int rc = by_file ? rendezvous_file_write(settings->path, socket_port(listen_fd), secret) : 0;
    if (rc == 0)
        rc = handshake_init(&handshake, TCP_PROTOCOL, by_file ? secret : info->secret);
    if (rc < 0) {
        close(listen_fd);
        return rc;
    }
    rc = tcp_serve(table, listen_fd, &handshake, hello, address, settings->timeout);
    if (by_file)
        rendezvous_file_remove(settings->path, secret);
    return rc;
}

int tcp_exchange(struct peer_table *table, const struct rank_info *info, peer_info_maker *make,
                 void *context)
{
    struct hello hello = {.rank = info->rank, .size = info->size, .local_id = info->local_id};
    struct peer_info peer = {0};

    if (info->local_id == 0)
        make(&peer, info, context);
    hello.head = peer.head;
    gethostname(hello.head.name, sizeof hello.head.name - 1);
    set_node_key(&hello, info);
    if (info->rank == 0)
        return serve(table, info, &hello, peer.address);

    struct attempt attempt = {&hello, peer.address, clock_now() + info->settings.timeout};
    int fd = connect_to_rank_zero(&attempt, info);
    if (fd < 0)
        return fd;

    int rc = await_reply(table, fd, info->size, attempt.deadline + GRACE_SECONDS);
    close(fd);
    return rc;
}
