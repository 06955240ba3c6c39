/*
 * The start of a distspawn run job. Each launcher connects to node 0 and sends a hello with its
 * node rank and number of workers. Node 0 acknowledges with one byte. Once all have joined, it
 * sends each node its assignment, or the reason why the job cannot start.
 */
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
#define FAILURE_REPORT_SECONDS 10 /* how long a node that cannot start tries to tell the others */
#define REJECTIONS_MAX 8

/* The hello that a launcher sends to node 0. */
struct node_hello {
    int32_t node_rank, node_count, workers;
    char text[ERROR_MAX]; /* why the node cannot start */
};

/* The state of one coordinator_join call. */
struct join {
    struct coordinator *coordinator;
    const struct node_info *node_info;
    struct node_hello own;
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

/*
 * Returns 1 if the node has joined, 0 if its connection broke, or an error.
 *
 * Under Slurm the coordinator is the first node in the step's list, which need not have
 * SLURM_NODEID 0. It then swaps node ranks with the node that has.
 */
static int add_node(struct join *join, int fd, struct node_hello *hello, int *workers)
{
    const struct node_info *node_info = join->node_info;
    int node = hello->node_rank == 0 ? node_info->node_rank : hello->node_rank, rc = 0;

    if (hello->node_count != node_info->node_count || node < 0 || node >= node_info->node_count)
        rc = error_set(EINVAL, "node %d has --nnodes %d, but node 0 has %d", node,
                       hello->node_count, node_info->node_count);
    else if (workers[node] != 0)
        rc = error_set(EINVAL, "two launchers have --node-rank %d", node);
    else if (hello->workers < 1 || hello->workers > LOCAL_TASKS_MAX)
        rc = error_set(EINVAL, "%.*s", ERROR_MAX, hello->text);
    if (socket_send(fd, "", 1, clock_now() + TRANSFER_SECONDS) < 0 || rc < 0) {
        struct assignment refusal = {.refusal = outcome_of_error(rc)};

        socket_send(fd, &refusal, sizeof refusal, clock_now() + TRANSFER_SECONDS);
        close(fd);
        return rc;
    }
    workers[node] = hello->workers;
    adopt_link(join->coordinator, node, fd);
    return 1;
}

static int report_missing(const struct join *join, const int *workers)
{
    int node = 0;

    while (workers[node] != 0)
        node++;
    return error_set(ETIMEDOUT, "node %d did not arrive within %d s", node, join->timeout);
}

/* After a failure it still waits briefly for the remaining nodes, so that they can be told. */
static int gather(struct join *join, struct listener *listener, int *workers,
                  struct outcome *refusal)
{
    struct node_hello hello;

    for (int counted = 1; counted < join->node_info->node_count;) {
        int fd = listener_accept(listener, &hello);
        int rc = fd < 0 ? fd : add_node(join, fd, &hello, workers);

        if (fd == -EAGAIN && (clock_now() > join->deadline ||
                              socket_await(listener_fd(listener), POLLIN, join->deadline) < 0))
            return refusal->exit_code ? 0 : report_missing(join, workers);
        if (fd == -EAGAIN)
            continue;
        counted += rc != 0;
        if (rc < 0 && !refusal->exit_code) {
            *refusal = outcome_of_error(rc);
            join->deadline = MIN(join->deadline, clock_now() + FAILURE_REPORT_SECONDS);
        }
    }
    return 0;
}

static int accept_nodes(struct join *join, int *workers, struct outcome *refusal)
{
    const struct node_info *node_info = join->node_info;
    struct listener *listener;
    int listen_fd = -1;

    for (int i = 0; listen_fd < 0 && i < node_info->port_count; i++)
        listen_fd = socket_listen(node_info->ports[i]);

    int rc = listen_fd < 0
                 ? listen_fd
                 : listener_create(&listener, listen_fd, &join->handshake, sizeof join->own);
    if (rc < 0)
        return rc;
    rc = gather(join, listener, workers, refusal);
    listener_destroy(listener); /* the workers' own rendezvous may use the same port */
    return rc;
}

static int choose_ports(struct coordinator *coordinator, const struct join_request *request)
{
    const struct node_info *node_info = request->node_info;
    int *ports = coordinator->assignment.ports, rc = secret_create(coordinator->assignment.secret);

    if (rc < 0 || (rc = port_locks_open(&coordinator->locks)) < 0)
        return rc;
    if (!node_info->master_port)
        return ports_choose(ports, &request->arguments->words.ports, node_info->seed,
                            &coordinator->locks, node_info->master_host);
    ports[PORT_MASTER] = node_info->master_port;
    ports[PORT_LIBRARY] = node_info->ports[0];

    int probe_fd = socket_bind(node_info->master_port);
    if (probe_fd < 0)
        return error_set(-probe_fd, "%s; give another in --master", error_text());
    close(probe_fd);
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
        /* A node that has died since it joined is noticed by the first poll. */
        if (coordinator->links[node].fd >= 0)
            socket_send(coordinator->links[node].fd, &assignment, sizeof assignment,
                        clock_now() + TRANSFER_SECONDS);
    }
}

static int join_as_coordinator(struct join *join, const struct join_request *request)
{
    struct coordinator *coordinator = join->coordinator;
    struct outcome *refusal = &coordinator->assignment.refusal;
    int *workers = calloc(coordinator->link_count, sizeof *workers), rc = 0;

    if (!workers)
        return error_no_memory();
    workers[0] = request->workers;
    if (request->workers < 0)
        *refusal = outcome_of_error(request->workers);
    if (coordinator->link_count > 1)
        rc = accept_nodes(join, workers, refusal);
    if (!refusal->exit_code && (rc < 0 || (rc = choose_ports(coordinator, request)) < 0))
        *refusal = outcome_of_error(rc);
    text_copy(coordinator->assignment.master, HOST_MAX, request->address);
    send_assignments(coordinator, workers);
    free(workers);
    return 0;
}

/*
 * Connects to node 0, and returns the socket once node 0 has acknowledged the hello. -EACCES means
 * that it closed the connection instead.
 */
static int send_hello(const struct join *join, int port)
{
    const char *name = join->node_info->master_host;
    double deadline = MIN(join->deadline, clock_now() + TRANSFER_SECONDS);
    int fd = socket_connect(name, port, deadline);

    if (fd < 0)
        return fd;
    if (handshake_send(fd, &join->handshake, &join->own, sizeof join->own, deadline) == 0 &&
        socket_receive(fd, &(char){0}, 1, deadline) == 0)
        return fd;
    close(fd);
    return error_set(EACCES, "%s port %d turns us away; is DISTSPAWN_SECRET the same on all nodes?",
                     name, port);
}

static int connect_to_coordinator(const struct join *join)
{
    const struct node_info *node_info = join->node_info;
    double pause = 0.002;

    for (int rejections = 0;;) {
        int fd = -1;

        for (int i = 0; fd < 0 && fd != -ENXIO && i < node_info->port_count; i++)
            fd = send_hello(join, node_info->ports[i]);
        if (fd == -ENXIO)
            return error_set(ENXIO, "%s; give node 0's address in --master", error_text());
        if (fd >= 0 ||
            (fd == -EACCES && node_info->port_count == 1 && ++rejections == REJECTIONS_MAX))
            return fd;
        if (clock_now() + pause > join->deadline)
            return error_set(ETIMEDOUT, "node 0 did not arrive within %d s: %s", join->timeout,
                             error_text());
        clock_sleep(pause);
        pause = MIN(pause * 1.5, 0.2);
    }
}

static int join_as_client(struct join *join)
{
    struct assignment *assignment = &join->coordinator->assignment;
    int fd = connect_to_coordinator(join);

    if (fd < 0)
        return fd;
    adopt_link(join->coordinator, 0, fd);

    /* Wait past node 0's own deadline, because its error says which node is missing. */
    int rc = socket_receive(fd, assignment, sizeof *assignment,
                            clock_now() + join->timeout + TRANSFER_SECONDS);
    if (rc < 0)
        return error_set(-rc, "node 0 has gone, or stalled, before the job could start");
    assignment->master[HOST_MAX - 1] = assignment->secret[SECRET_MAX - 1] = '\0';
    return 0;
}

int coordinator_join(struct coordinator *coordinator, const struct join_request *request)
{
    const struct node_info *node_info = request->node_info;
    struct join join = {coordinator, node_info,
                        .own = {node_info->node_rank, node_info->node_count, request->workers}};
    int links = node_info->is_coordinator ? node_info->node_count : 1;

    text_copy(join.own.text, sizeof join.own.text, request->workers < 0 ? error_text() : "");
    handshake_init(&join.handshake, PROTOCOL, node_info->secret);
    join.timeout =
        MIN(request->arguments->timeout, request->workers < 0 ? FAILURE_REPORT_SECONDS : INT_MAX);
    join.deadline = clock_now() + join.timeout;

    struct pollfd *fds = calloc(links + 1, sizeof *fds);
    *coordinator = (struct coordinator){
        .is_coordinator = node_info->is_coordinator, .running = links, .locks = {{-1, -1}}};
    if (!fds)
        return error_no_memory();
    coordinator->links = fds + 1;
    for (; coordinator->link_count < links; coordinator->link_count++)
        coordinator->links[coordinator->link_count] = (struct pollfd){-1, POLLIN, 0};

    int rc =
        node_info->is_coordinator ? join_as_coordinator(&join, request) : join_as_client(&join);
    const struct outcome *refusal = &coordinator->assignment.refusal;
    if (request->workers < 0)
        return error_set(-request->workers, "%s", join.own.text);
    if (rc == 0 && refusal->exit_code)
        return error_set(MAX(1, refusal->error), "%.*s", ERROR_MAX, refusal->text);
    return rc;
}
