#include "spawn/fleet.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"
#include "boot/place.h"
#include "launch/plan.h"

#define PURPOSE "distspawn launchers 1"
#define KEEP_ALIVE_SECONDS 30
#define BAD_NEWS_SECONDS 10 /* that a node which cannot start spends on telling the others */
#define REJECTIONS_MAX 8

struct application {
    int32_t node_rank, node_count, workers;
    char text[ERROR_MAX]; /* why the node cannot start */
};

struct meeting {
    struct fleet *fleet;
    const struct site *site;
    struct application own;
    struct pass pass;
    int timeout;
    double deadline;
};

static void adopt_link(struct fleet *fleet, int index, int fd)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;

    fleet->links[index].fd = fd;
    socket_keep_alive(fd, KEEP_ALIVE_SECONDS);
    if (getpeername(fd, (struct sockaddr *)&peer, &size) == 0)
        getnameinfo((struct sockaddr *)&peer, size, fleet->neighbour, HOST_MAX, NULL, 0,
                    NI_NUMERICHOST);
    if (text_starts_with(fleet->neighbour, "::ffff:")) /* IPv4, seen through an IPv6 socket */
        memmove(fleet->neighbour, fleet->neighbour + 7, HOST_MAX - 7);
}

/* Slurm's node 0 need not be the first in its list, who is host. Then the two change places. */
static int enrol(struct meeting *meeting, int fd, struct application *guest, int *workers)
{
    const struct site *site = meeting->site;
    int node = guest->node_rank == 0 ? site->node_rank : guest->node_rank, rc = 0;

    if (guest->node_count != site->node_count || node < 0 || node >= site->node_count)
        rc = error_set(EINVAL, "node %d has --nnodes %d, but node 0 has %d", node,
                       guest->node_count, site->node_count);
    else if (workers[node] != 0)
        rc = error_set(EINVAL, "two launchers have --node-rank %d", node);
    else if (guest->workers < 1 || guest->workers > LOCAL_TASKS_MAX)
        rc = error_set(EINVAL, "%.*s", ERROR_MAX, guest->text);
    if (socket_send(fd, "", 1, clock_now() + TRANSFER_SECONDS) < 0 || rc < 0) {
        struct orders refusal = {.refusal = outcome_of_error(rc)};

        socket_send(fd, &refusal, sizeof refusal, clock_now() + TRANSFER_SECONDS);
        close(fd);
        return rc;
    }
    workers[node] = guest->workers;
    adopt_link(meeting->fleet, node, fd);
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
static int gather(struct meeting *meeting, struct lobby *lobby, int *workers,
                  struct outcome *refusal)
{
    struct application guest;

    for (int heard = 1; heard < meeting->site->node_count;) {
        int fd = lobby_admit(lobby, &guest);
        int rc = fd < 0 ? fd : enrol(meeting, fd, &guest, workers);

        if (fd == -EAGAIN && (clock_now() > meeting->deadline ||
                              socket_await(lobby_fd(lobby), POLLIN, meeting->deadline) < 0))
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
    const struct site *site = meeting->site;
    struct lobby *lobby;
    int listener = -1;

    for (int i = 0; listener < 0 && i < site->port_count; i++)
        listener = socket_listen(site->ports[i]);

    int rc = listener < 0 ? listener
                          : lobby_create(&lobby, listener, &meeting->pass, sizeof meeting->own);
    if (rc < 0)
        return rc;
    rc = gather(meeting, lobby, workers, refusal);
    lobby_destroy(lobby); /* the workers' own rendezvous may use the same port */
    return rc;
}

static int choose_ports(struct fleet *fleet, const struct offer *offer)
{
    const struct site *site = offer->site;
    int *ports = fleet->orders.ports, rc = secret_create(fleet->orders.secret);

    if (rc < 0 || (rc = port_locks_open(&fleet->locks)) < 0)
        return rc;
    if (!site->master_port)
        return ports_choose(ports, &offer->arguments->words, site->seed, &fleet->locks, site->host);
    ports[PORT_MASTER] = site->master_port;
    ports[PORT_LIBRARY] = site->ports[0];

    int trial = socket_bind(site->master_port);
    if (trial < 0)
        return error_set(-trial, "%s; give another in --master", error_text());
    close(trial);
    return 0;
}

static void give_orders(struct fleet *fleet, const int *workers)
{
    struct orders *own = &fleet->orders;

    for (int node = 0; node < fleet->link_count; node++)
        own->size += MAX(0, workers[node]);
    if (own->size > RANKS_MAX)
        own->refusal = outcome_of_error(error_set(E2BIG, "a job may have %d ranks", RANKS_MAX));

    struct orders orders = *own;
    for (int node = 1; node < fleet->link_count; node++) {
        orders.node_rank = node;
        orders.first_rank += workers[node - 1];
        if (fleet->links[node].fd >= 0) /* if it has gone since, the first poll says so */
            socket_send(fleet->links[node].fd, &orders, sizeof orders,
                        clock_now() + TRANSFER_SECONDS);
    }
}

static int host(struct meeting *meeting, const struct offer *offer)
{
    struct fleet *fleet = meeting->fleet;
    struct outcome *refusal = &fleet->orders.refusal;
    int *workers = calloc(fleet->link_count, sizeof *workers), rc = 0;

    if (!workers)
        return error_no_memory();
    workers[0] = offer->workers;
    if (offer->workers < 0)
        *refusal = outcome_of_error(offer->workers);
    if (fleet->link_count > 1)
        rc = receive_guests(meeting, workers, refusal);
    if (!refusal->exit_code && (rc < 0 || (rc = choose_ports(fleet, offer)) < 0))
        *refusal = outcome_of_error(rc);
    text_copy(fleet->orders.master, HOST_MAX, offer->address);
    give_orders(fleet, workers);
    free(workers);
    return 0;
}

/* Returns a socket on which the host has acknowledged us. -EACCES means that it hung up instead. */
static int knock(const struct meeting *meeting, int port)
{
    const char *name = meeting->site->host;
    double deadline = MIN(meeting->deadline, clock_now() + TRANSFER_SECONDS);
    int fd = socket_connect(name, port, deadline);

    if (fd < 0)
        return fd;
    if (pass_present(fd, &meeting->pass, &meeting->own, sizeof meeting->own, deadline) == 0 &&
        socket_receive(fd, &(char){0}, 1, deadline) == 0)
        return fd;
    close(fd);
    return error_set(EACCES, "%s port %d turns us away; is DISTSPAWN_SECRET the same on all nodes?",
                     name, port);
}

static int reach_host(const struct meeting *meeting)
{
    const struct site *site = meeting->site;
    double pause = 0.002;

    for (int rejections = 0;;) {
        int fd = -1;

        for (int i = 0; fd < 0 && fd != -ENXIO && i < site->port_count; i++)
            fd = knock(meeting, site->ports[i]);
        if (fd == -ENXIO)
            return error_set(ENXIO, "%s; give node 0's address in --master", error_text());
        if (fd >= 0 || (fd == -EACCES && site->port_count == 1 && ++rejections == REJECTIONS_MAX))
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
    struct orders *orders = &meeting->fleet->orders;
    int fd = reach_host(meeting);

    if (fd < 0)
        return fd;
    adopt_link(meeting->fleet, 0, fd);

    /* The host has a deadline of its own, and knows who is missing. */
    int rc = socket_receive(fd, orders, sizeof *orders,
                            clock_now() + meeting->timeout + TRANSFER_SECONDS);
    if (rc < 0)
        return error_set(-rc, "node 0 has gone, or stalled, before the job could start");
    orders->master[HOST_MAX - 1] = orders->secret[SECRET_MAX - 1] = '\0';
    return 0;
}

int fleet_meet(struct fleet *fleet, const struct offer *offer)
{
    const struct site *site = offer->site;
    struct meeting meeting = {fleet, site,
                              .own = {site->node_rank, site->node_count, offer->workers}};
    int links = site->is_host ? site->node_count : 1;

    text_copy(meeting.own.text, sizeof meeting.own.text, offer->workers < 0 ? error_text() : "");
    pass_init(&meeting.pass, PURPOSE, site->secret);
    meeting.timeout =
        MIN(offer->arguments->timeout, offer->workers < 0 ? BAD_NEWS_SECONDS : INT_MAX);
    meeting.deadline = clock_now() + meeting.timeout;

    struct pollfd *fds = calloc(links + 1, sizeof *fds);
    *fleet = (struct fleet){.is_host = site->is_host, .running = links, .locks = {{-1, -1}}};
    if (!fds)
        return error_no_memory();
    fleet->links = fds + 1;
    for (; fleet->link_count < links; fleet->link_count++)
        fleet->links[fleet->link_count] = (struct pollfd){-1, POLLIN, 0};

    int rc = site->is_host ? host(&meeting, offer) : visit(&meeting);
    const struct outcome *refusal = &fleet->orders.refusal;
    if (offer->workers < 0)
        return error_set(-offer->workers, "%s", meeting.own.text);
    if (rc == 0 && refusal->exit_code)
        return error_set(MAX(1, refusal->error), "%.*s", ERROR_MAX, refusal->text);
    return rc;
}
