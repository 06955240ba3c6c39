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
#include "boot/signpost.h"

#define GRACE_SECONDS 2 /* for rank 0's verdict to arrive */
#define REJECTIONS_MAX 8

/* Launchers that share a machine, as in a trial of --nnodes, still make separate nodes. */
static void identify_host(struct hello *hello, const struct place *place)
{
    struct stat network = {0};
    char boot_id[40];

    text_read_file(boot_id, sizeof boot_id, "/proc/sys/kernel/random/boot_id");
    stat("/proc/self/ns/net", &network);
    text_format(hello->host, sizeof hello->host, "%d %s %ju %s", place->node_index, boot_id,
                (uintmax_t)network.st_ino, *boot_id ? "" : hello->head.name);
}

struct attempt {
    const struct hello *hello;
    const char *address;
    double deadline;
};

/* Returns a socket on which rank 0 has acknowledged us. -EACCES means that it hung up instead. */
static int knock(const struct attempt *attempt, const char *host, int port, const char *secret,
                 double seconds)
{
    double deadline = MIN(attempt->deadline, clock_now() + seconds);
    struct hello hello = *attempt->hello;
    struct pass pass;
    int rc = pass_init(&pass, TCP_PURPOSE, secret);
    int fd = rc < 0 ? rc : socket_connect(host, port, deadline);

    if (fd < 0)
        return fd;
    hello.patience_ms = (int32_t)MIN((attempt->deadline - clock_now()) * 1000, INT32_MAX);
    rc = pass_present(fd, &pass, &hello, sizeof hello, deadline);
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
static int follow_signpost(const struct attempt *attempt, const char *path)
{
    struct signpost signpost;
    int rc = signpost_read(&signpost, path), fd = -EHOSTUNREACH;

    if (rc < 0)
        return rc;
    for (int i = 0; fd < 0 && i < signpost.host_count; i++)
        fd = knock(attempt, signpost.hosts[i], signpost.port, signpost.secret, 5);
    return fd;
}

static int reach_rank_zero(const struct attempt *attempt, const struct place *place)
{
    const struct settings *settings = &place->settings;
    const struct endpoint *master = &settings->endpoint;
    bool by_file = settings->rendezvous == MEET_FILE;
    double pause = 0.001;

    for (int rejections = 0;;) {
        int fd = by_file
                     ? follow_signpost(attempt, settings->path)
                     : knock(attempt, master->host, master->port, place->secret, settings->timeout);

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

static int await_reply(struct roster *roster, int fd, int world_size, double deadline)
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
        rc = roster_read(roster, body, reply.size, world_size);
    else
        rc = error_set(rc == -ETIMEDOUT ? ETIMEDOUT : ECONNRESET, "rank 0 %s at the rendezvous",
                       rc == -ETIMEDOUT ? "stalled" : "died");
    free(body);
    return rc;
}

static int serve(struct roster *roster, const struct place *place, const struct hello *hello,
                 const char *address)
{
    const struct settings *settings = &place->settings;
    bool by_file = settings->rendezvous == MEET_FILE;
    int listener = socket_listen(by_file ? 0 : settings->endpoint.port);
    char secret[SECRET_MAX];
    struct pass pass;

    if (listener < 0)
        return error_set(-listener, "%s; set DISTSPAWN_PORT to a free one", error_text());

    int rc = by_file ? signpost_write(settings->path, socket_port(listener), secret) : 0;
    if (rc == 0)
        rc = pass_init(&pass, TCP_PURPOSE, by_file ? secret : place->secret);
    if (rc < 0) {
        close(listener);
        return rc;
    }
    rc = tcp_serve(roster, listener, &pass, hello, address, settings->timeout);
    if (by_file)
        signpost_remove(settings->path, secret);
    return rc;
}

int tcp_exchange(struct roster *roster, const struct place *place, card_maker *make, void *context)
{
    struct hello hello = {.rank = place->rank, .size = place->size, .local_id = place->local_id};
    struct card card = {0};

    if (place->local_id == 0)
        make(&card, place, context);
    hello.head = card.head;
    gethostname(hello.head.name, sizeof hello.head.name - 1);
    identify_host(&hello, place);
    if (place->rank == 0)
        return serve(roster, place, &hello, card.address);

    struct attempt attempt = {&hello, card.address, clock_now() + place->settings.timeout};
    int fd = reach_rank_zero(&attempt, place);
    if (fd < 0)
        return fd;

    int rc = await_reply(roster, fd, place->size, attempt.deadline + GRACE_SECONDS);
    close(fd);
    return rc;
}
