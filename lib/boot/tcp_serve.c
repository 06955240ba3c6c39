/*
 * Rank 0's side of the TCP rendezvous (tcp.h has the protocol). It collects a hello from every
 * rank, groups the ranks by node into a peer table, and sends each rank its part. If a rank is
 * missing, dies or contradicts another, all that have connected get the error instead.
 */
#include "boot/tcp.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"

#define TRANSFER_SECONDS 10
#define MISSING_SHOWN 8

/* What rank 0 knows about one rank. */
struct client {
    bool present;
    struct hello hello;
    char *address;
    size_t entry_offset, entry_size; /* where its node's entry lies in the body */
};

struct server {
    int size, present;
    double timeout, deadline;
    struct client *clients;
    struct pollfd *fds; /* indexed by rank; element 0 is the listener */
    struct listener *listener;
    char *body;
    size_t body_size;
};

static void send_reply(int fd, int status, const char *body, size_t size)
{
    struct reply reply = {status, (uint32_t)size};
    double deadline = clock_now() + TRANSFER_SECONDS;

    /*
     * Errors are ignored: if the rank has died, its node's leader or the first collective will
     * notice.
     */
    if (socket_send(fd, &reply, sizeof reply, deadline) == 0)
        socket_send(fd, body, size, deadline);
}

static int check_hello(const struct server *server, const struct hello *hello)
{
    if (hello->size != server->size || hello->rank < 0 || hello->rank >= server->size)
        return error_set(EINVAL, "rank %d on %s has a WORLD_SIZE of %d, but rank 0 has %d",
                         hello->rank, hello->head.name, hello->size, server->size);
    if (server->clients[hello->rank].present)
        return error_set(EINVAL, "two processes, on %s and on %s, both have RANK %d",
                         server->clients[hello->rank].hello.head.name, hello->head.name,
                         hello->rank);
    return 0;
}

static int add_client(struct server *server, int fd, struct hello *hello)
{
    double deadline = MIN(server->deadline, clock_now() + TRANSFER_SECONDS);
    size_t size = (uint32_t)hello->head.address_size;
    char *address = size <= PEER_ADDRESS_MAX ? malloc(size + 1) : NULL;
    int rc = 0;

    hello->node_key[sizeof hello->node_key - 1] = hello->head.name[sizeof hello->head.name - 1] =
        '\0';
    /* A rank whose connection fails here has not joined, and may try again. */
    if (address && socket_receive(fd, address, size, deadline) == 0 &&
        socket_send(fd, "", 1, deadline) == 0 && (rc = check_hello(server, hello)) == 0) {
        server->clients[hello->rank] = (struct client){.present = true, *hello, address};
        server->fds[hello->rank] = (struct pollfd){fd, POLLIN, 0};
        server->present++;
        server->deadline = MIN(server->deadline, clock_now() + hello->timeout_ms / 1000.0);
        return 0;
    }
    if (rc < 0)
        send_reply(fd, rc, error_text(), strlen(error_text()));
    free(address);
    close(fd);
    return rc;
}

static int report_missing(const struct server *server)
{
    int missing = server->size - server->present;
    char list[128] = "";

    for (int rank = 0, shown = 0; rank < server->size && shown < MISSING_SHOWN; rank++)
        if (!server->clients[rank].present)
            text_append(list, sizeof list, "%srank %d", shown++ ? ", " : "", rank);
    if (missing > MISSING_SHOWN)
        text_append(list, sizeof list, " and %d more", missing - MISSING_SHOWN);
    return error_set(ETIMEDOUT, "%s did not arrive within %g s", list, server->timeout);
}

static int gather(struct server *server)
{
    struct hello hello;

    while (server->present < server->size) {
        if (clock_now() > server->deadline)
            return report_missing(server);
        poll(server->fds, server->size, clock_ms_until(server->deadline));
        for (int rank = 1; rank < server->size; rank++)
            if (server->fds[rank].revents)
                return error_set(ECONNRESET, "rank %d on %s died at the rendezvous", rank,
                                 server->clients[rank].hello.head.name);

        int fd, rc = 0;
        while (rc == 0 && (fd = listener_accept(server->listener, &hello)) != -EAGAIN)
            rc = fd < 0 ? fd : add_client(server, fd, &hello);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int compare_by_node(const void *a, const void *b, void *clients)
{
    const struct hello *left = &((struct client *)clients)[*(const int32_t *)a].hello;
    const struct hello *right = &((struct client *)clients)[*(const int32_t *)b].hello;
    int order = strcmp(left->node_key, right->node_key);

    return order ? order : (left->local_id > right->local_id) - (left->local_id < right->local_id);
}

/*
 * Appends an entry for the first node in a list of ranks that is sorted by node. Returns the number
 * of ranks on that node.
 */
static int add_peer_info(struct server *server, int32_t *ranks, int left)
{
    const struct client *leader = &server->clients[ranks[0]];
    struct peer_info peer = {leader->hello.head, ranks, leader->address};
    int count = 0;

    for (; count < left; count++) {
        const struct hello *hello = &server->clients[ranks[count]].hello;

        if (strcmp(hello->node_key, leader->hello.node_key) != 0)
            break;
        if (hello->local_id != count)
            return error_set(EINVAL,
                             "rank %d on %s has LOCAL_RANK %d where %d is due; a node's ranks "
                             "must count from 0",
                             hello->rank, hello->head.name, hello->local_id, count);
    }
    peer.head.rank_count = count;
    for (int i = 0; i < count; i++) {
        server->clients[ranks[i]].entry_offset = server->body_size;
        server->clients[ranks[i]].entry_size = peer_info_size(&peer.head);
    }

    char *body = realloc(server->body, server->body_size + peer_info_size(&peer.head));
    if (!body)
        return error_no_memory();
    peer_info_write(body + server->body_size, &peer);
    server->body = body;
    server->body_size += peer_info_size(&peer.head);
    return count;
}

static int make_peer_table(struct server *server)
{
    int32_t *ranks = calloc(server->size, sizeof *ranks);
    int rc = 0;

    if (!ranks)
        return error_no_memory();
    for (int rank = 0; rank < server->size; rank++)
        ranks[rank] = rank;
    qsort_r(ranks, server->size, sizeof *ranks, compare_by_node, server->clients);
    for (int done = 0; rc >= 0 && done < server->size; done += rc)
        rc = add_peer_info(server, ranks + done, server->size - done);
    free(ranks);
    return MIN(rc, 0);
}

/* Leaders get every entry, and other ranks only their own node's. */
static const char *entries_for(const struct server *server, int rank, size_t *size)
{
    const struct client *client = &server->clients[rank];
    bool is_leader = client->hello.local_id == 0;

    *size = is_leader ? server->body_size : client->entry_size;
    return server->body + (is_leader ? 0 : client->entry_offset);
}

static int send_replies(struct server *server, int rc, struct peer_table *table)
{
    size_t size;

    for (int rank = 1; rank < server->size; rank++) {
        if (!server->clients[rank].present)
            continue;
        size = strlen(error_text());

        const char *body = rc < 0 ? error_text() : entries_for(server, rank, &size);
        send_reply(server->fds[rank].fd, rc, body, size);
        close(server->fds[rank].fd);
        free(server->clients[rank].address);
    }
    if (rc < 0)
        return rc;

    const char *entries = entries_for(server, 0, &size);
    return peer_table_read(table, entries, size, server->size);
}

int tcp_serve(struct peer_table *table, int listen_fd, const struct handshake *handshake,
              const struct hello *own, const char *address, double timeout)
{
    struct server server = {own->size, 1, timeout, .deadline = clock_now() + timeout};
    int rc = listener_create(&server.listener, listen_fd, handshake, sizeof *own);

    if (rc < 0)
        return rc;
    server.clients = calloc(server.size, sizeof *server.clients);
    server.fds = calloc(server.size, sizeof *server.fds);
    if (server.clients && server.fds) {
        server.clients[0] = (struct client){.present = true, *own, (char *)address};
        for (int rank = 0; rank < server.size; rank++)
            server.fds[rank] = (struct pollfd){rank ? -1 : listener_fd(server.listener), POLLIN, 0};
        rc = gather(&server);
        /*
         * Stop listening before replying. Otherwise a rank that goes on to its next distspawn_init
         * could connect to this listener again.
         */
        listener_destroy(server.listener);
        rc = send_replies(&server, rc < 0 ? rc : make_peer_table(&server), table);
    } else {
        listener_destroy(server.listener);
        rc = error_no_memory();
    }
    free(server.body);
    free(server.fds);
    free(server.clients);
    return rc;
}
