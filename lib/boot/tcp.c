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

void tcp_hello_codec(struct message *message, struct hello *hello)
{
    message_int(message, &hello->rank, 0, RANKS_MAX);
    message_int(message, &hello->size, 1, RANKS_MAX);
    message_int(message, &hello->local_id, 0, RANKS_MAX);
    message_int(message, &hello->timeout_ms, INT32_MIN, INT32_MAX);
    message_text(message, hello->node_key, sizeof hello->node_key);
}

/*
 * The key includes the node index, so that launchers which share a machine, as in a trial of
 * --nnodes, still count as separate nodes.
 */
static void set_node_key(struct hello *hello, const struct rank_info *info, const char *host)
{
    struct stat network = {0};
    char boot_id[40];

    text_read_file(boot_id, sizeof boot_id, "/proc/sys/kernel/random/boot_id");
    stat("/proc/self/ns/net", &network);
    text_format(hello->node_key, sizeof hello->node_key, "%d %s %ju %s", info->node_index, boot_id,
                (uintmax_t)network.st_ino, *boot_id ? "" : host);
}

struct attempt {
    const struct hello *hello;
    struct peer_info *peer;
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

    struct message message = handshake_start_hello(&handshake);
    tcp_hello_codec(&message, &hello);
    if ((rc = message_send(fd, &message, deadline)) == 0) {
        message = message_start(TCP_PEER_INFO);
        peer_info_codec(&message, attempt->peer);
        rc = message_send(fd, &message, deadline);
    }
    if (rc == 0)
        rc = message_receive(fd, &message, MESSAGE_HEADER_SIZE, deadline);
    message_clear(&message);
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

static int read_error(struct message *reply)
{
    char text[ERROR_MAX];
    int code;

    message_int(reply, &code, 1, 4095);
    message_text(reply, text, sizeof text);
    return error_set(code, "%s", text);
}

static int await_reply(struct peer_table *table, int fd, int world_size, double deadline)
{
    struct message reply;
    int rc = message_receive(fd, &reply, TCP_ENTRIES_MAX, deadline);

    if (rc == 0)
        rc = reply.type == TCP_ERROR ? read_error(&reply)
                                     : peer_table_read(table, &reply, world_size);
    else if (rc == -EPROTO)
        rc = error_set(EPROTO, "rank 0's answer is garbled, or too large");
    else
        rc = error_set(rc == -ETIMEDOUT ? ETIMEDOUT : ECONNRESET, "rank 0 %s at the rendezvous",
                       rc == -ETIMEDOUT ? "stalled" : "died");
    message_clear(&reply);
    return rc;
}

static int serve(struct peer_table *table, const struct rank_info *info, const struct hello *hello,
                 const struct peer_info *peer)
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
    rc = tcp_serve(table, listen_fd, &handshake, hello, peer, settings->timeout);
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
    gethostname(peer.head.name, sizeof peer.head.name - 1);
    set_node_key(&hello, info, peer.head.name);
    if (info->rank == 0)
        return serve(table, info, &hello, &peer);

    struct attempt attempt = {&hello, &peer, clock_now() + info->settings.timeout};
    int fd = connect_to_rank_zero(&attempt, info);
    if (fd < 0)
        return fd;

    int rc = await_reply(table, fd, info->size, attempt.deadline + GRACE_SECONDS);
    close(fd);
    return rc;
}
