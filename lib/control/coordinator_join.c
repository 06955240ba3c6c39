#include "control/coordinator.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"
#include "launch/job.h"
#include "launch/plan.h"

#define PROTOCOL "distspawn launchers 1"
#define KEEP_ALIVE_SECONDS 30
#define BAD_NEWS_SECONDS 10 /* that a node which cannot start spends on telling the others */
#define REJECTIONS_MAX 8

struct application {
    int32_t node_rank, node_count, workers;
    char text[ERROR_MAX]; /* why the node cannot start */
};

struct meeting {
    struct coordinator *coordinator;
    const struct node_info *node_info;
    struct application own;
    struct handshake handshake;
    int timeout;
    double deadline;
};

static void adopt_link(struct coordinator *coordinator, int index, int fd)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;

    coordinator->links[index].fd = fd;
    socket_keep_alive(fd, KEEP_ALIVE_SECONDS);
    if (getpeername(fd, (struct sockaddr *)&peer, &size) == 0)
        getnameinfo((struct sockaddr *)&peer, size, coordinator->neighbour, HOST_MAX, NULL, 0,
                    NI_NUMERICHOST);
    if (text_starts_with(coordinator->neighbour, "::ffff:")) /* IPv4, seen through an IPv6 socket */
        memmove(coordinator->neighbour, coordinator->neighbour + 7, HOST_MAX - 7);
}

/* Slurm's node 0 need not be the first in its list, who is host. Then the two change places. */
static int enrol(struct meeting *meeting, int fd, struct application *guest, int *workers)
{
    const struct node_info *node_info = meeting->node_info;
    int node = guest->node_rank == 0 ? node_info->node_rank : guest->node_rank, rc = 0;

    if (guest->node_count != node_info->node_count || node < 0 || node >= node_info->node_count)
        rc = error_set(EINVAL, "node %d has --nnodes %d, but node 0 has %d", node,
                       guest->node_count, node_info->node_count);
    else if (workers[node] != 0)
        rc = error_set(EINVAL, "two launchers have --node-rank %d", node);
    else if (guest->workers < 1 || guest->workers > LOCAL_TASKS_MAX)
        rc = error_set(EINVAL, "%.*s", ERROR_MAX, guest->text);
    if (socket_send(fd, "", 1, clock_now() + TRANSFER_SECONDS) < 0 || rc < 0) {
        struct assignment refusal = {.refusal = outcome_of_error(rc)};

        socket_send(fd, &refusal, sizeof refusal, clock_now() + TRANSFER_SECONDS);
        close(fd);
        return rc;
    }
    workers[node] = guest->workers;
    adopt_link(meeting->coordinator, node, fd);
    return 1;
}

static int name_missing(const struct meeting *meeting, const int *workers)
{
    int node = 0;

    while (workers[node] != 0)
        node++;
    return error_set(ETIMEDOUT, "node %d did not arrive within %d s", node, meeting->timeout);
}

/* After one failure it still waits a little for the rest, who must be told. */
static int gather(struct meeting *meeting, struct listener *listener, int *workers,
                  struct outcome *refusal)
{
    struct application guest;

    for (int heard = 1; heard < meeting->node_info->node_count;) {
        int fd = listener_accept(listener, &guest);
        int rc = fd < 0 ? fd : enrol(meeting, fd, &guest, workers);

        if (fd == -EAGAIN && (clock_now() > meeting->deadline ||
                              socket_await(listener_fd(listener), POLLIN, meeting->deadline) < 0))
            return refusal->exit_code ? 0 : name_missing(meeting, workers);
        if (fd == -EAGAIN)
            continue;
        heard += rc != 0;
        if (rc < 0 && !refusal->exit_code) {
            *refusal = outcome_of_error(rc);
            meeting->deadline = MIN(meeting->deadline, clock_now() + BAD_NEWS_SECONDS);
        }
    }
    return 0;
}

static int receive_guests(struct meeting *meeting, int *workers, struct outcome *refusal)
{
    const struct node_info *node_info = meeting->node_info;
    struct listener *listener;
    int listen_fd = -1;

    for (int i = 0; listen_fd < 0 && i < node_info->port_count; i++)
        listen_fd = socket_listen(node_info->ports[i]);

    int rc = listen_fd < 0
                 ? listen_fd
                 : listener_create(&listener, listen_fd, &meeting->handshake, sizeof meeting->own);
    if (rc < 0)
        return rc;
    rc = gather(meeting, listener, workers, refusal);
    listener_destroy(listener); /* the workers' own rendezvous may use the same port */
    return rc;
}

static int choose_ports(struct coordinator *coordinator, const struct join_request *join_request)
{
    const struct node_info *node_info = join_request->node_info;
    int *ports = coordinator->assignment.ports, rc = secret_create(coordinator->assignment.secret);

    if (rc < 0 || (rc = port_locks_open(&coordinator->locks)) < 0)
        return rc;
    if (!node_info->master_port)
        return ports_choose(ports, &join_request->arguments->words.ports, node_info->seed,
                            &coordinator->locks, node_info->host);
    ports[PORT_MASTER] = node_info->master_port;
    ports[PORT_LIBRARY] = node_info->ports[0];

    int trial = socket_bind(node_info->master_port);
    if (trial < 0)
        return error_set(-trial, "%s; give another in --master", error_text());
    close(trial);
    return 0;
}

static void send_assignments(struct coordinator *coordinator, const int *workers)
{
    struct assignment *own = &coordinator->assignment;

    for (int node = 0; node < coordinator->link_count; node++)
        own->size += MAX(0, workers[node]);
    if (own->size > RANKS_MAX)
        own->refusal = outcome_of_error(error_set(E2BIG, "a job may have %d ranks", RANKS_MAX));

    struct assignment assignment = *own;
    for (int node = 1; node < coordinator->link_count; node++) {
        assignment.node_rank = node;
        assignment.first_rank += workers[node - 1];
        if (coordinator->links[node].fd >= 0) /* if it has gone since, the first poll says so */
            socket_send(coordinator->links[node].fd, &assignment, sizeof assignment,
                        clock_now() + TRANSFER_SECONDS);
    }
}

static int host(struct meeting *meeting, const struct join_request *join_request)
{
    struct coordinator *coordinator = meeting->coordinator;
    struct outcome *refusal = &coordinator->assignment.refusal;
    int *workers = calloc(coordinator->link_count, sizeof *workers), rc = 0;

    if (!workers)
        return error_no_memory();
    workers[0] = join_request->workers;
    if (join_request->workers < 0)
        *refusal = outcome_of_error(join_request->workers);
    if (coordinator->link_count > 1)
        rc = receive_guests(meeting, workers, refusal);
    if (!refusal->exit_code && (rc < 0 || (rc = choose_ports(coordinator, join_request)) < 0))
        *refusal = outcome_of_error(rc);
    text_copy(coordinator->assignment.master, HOST_MAX, join_request->address);
    send_assignments(coordinator, workers);
    free(workers);
    return 0;
}

/* Returns a socket on which the host has acknowledged us. -EACCES means that it hung up instead. */
static int request_segment(const struct meeting *meeting, int port)
{
    const char *name = meeting->node_info->host;
    double deadline = MIN(meeting->deadline, clock_now() + TRANSFER_SECONDS);
    int fd = socket_connect(name, port, deadline);

    if (fd < 0)
        return fd;
    if (handshake_send(fd, &meeting->handshake, &meeting->own, sizeof meeting->own, deadline) ==
            0 &&
        socket_receive(fd, &(char){0}, 1, deadline) == 0)
        return fd;
    close(fd);
    return error_set(EACCES, "%s port %d turns us away; is DISTSPAWN_SECRET the same on all nodes?",
                     name, port);
}

static int reach_host(const struct meeting *meeting)
{
    const struct node_info *node_info = meeting->node_info;
    double pause = 0.002;

    for (int rejections = 0;;) {
        int fd = -1;

        for (int i = 0; fd < 0 && fd != -ENXIO && i < node_info->port_count; i++)
            fd = request_segment(meeting, node_info->ports[i]);
        if (fd == -ENXIO)
            return error_set(ENXIO, "%s; give node 0's address in --master", error_text());
        if (fd >= 0 ||
            (fd == -EACCES && node_info->port_count == 1 && ++rejections == REJECTIONS_MAX))
            return fd;
        if (clock_now() + pause > meeting->deadline)
            return error_set(ETIMEDOUT, "node 0 did not arrive within %d s: %s", meeting->timeout,
                             error_text());
        clock_sleep(pause);
        pause = MIN(pause * 1.5, 0.2);
    }
}

static int visit(struct meeting *meeting)
{
    struct assignment *assignment = &meeting->coordinator->assignment;
    int fd = reach_host(meeting);

    if (fd < 0)
        return fd;
    adopt_link(meeting->coordinator, 0, fd);

    /* The host has a deadline of its own, and knows who is missing. */
    int rc = socket_receive(fd, assignment, sizeof *assignment,
                            clock_now() + meeting->timeout + TRANSFER_SECONDS);
    if (rc < 0)
        return error_set(-rc, "node 0 has gone, or stalled, before the job could start");
    assignment->master[HOST_MAX - 1] = assignment->secret[SECRET_MAX - 1] = '\0';
    return 0;
}

int coordinator_join(struct coordinator *coordinator, const struct join_request *join_request)
{
    const struct node_info *node_info = join_request->node_info;
    struct meeting meeting = {
        coordinator, node_info,
        .own = {node_info->node_rank, node_info->node_count, join_request->workers}};
    int links = node_info->is_host ? node_info->node_count : 1;

    text_copy(meeting.own.text, sizeof meeting.own.text,
              join_request->workers < 0 ? error_text() : "");
    handshake_init(&meeting.handshake, PROTOCOL, node_info->secret);
    meeting.timeout = MIN(join_request->arguments->timeout,
                          join_request->workers < 0 ? BAD_NEWS_SECONDS : INT_MAX);
    meeting.deadline = clock_now() + meeting.timeout;

    struct pollfd *fds = calloc(links + 1, sizeof *fds);
    *coordinator =
        (struct coordinator){.is_host = node_info->is_host, .running = links, .locks = {{-1, -1}}};
    if (!fds)
        return error_no_memory();
    coordinator->links = fds + 1;
    for (; coordinator->link_count < links; coordinator->link_count++)
        coordinator->links[coordinator->link_count] = (struct pollfd){-1, POLLIN, 0};

    int rc = node_info->is_host ? host(&meeting, join_request) : visit(&meeting);
    const struct outcome *refusal = &coordinator->assignment.refusal;
    if (join_request->workers < 0)
        return error_set(-join_request->workers, "%s", meeting.own.text);
    if (rc == 0 && refusal->exit_code)
        return error_set(MAX(1, refusal->error), "%.*s", ERROR_MAX, refusal->text);
    return rc;
}
