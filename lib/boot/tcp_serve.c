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
    struct peer_info peer;
    struct message received; /* holds the peer's address */
    int node_start;          /* where its node's ranks begin in the server's list */
};

struct server {
    int size, present;
    double timeout, deadline;
    struct client *clients;
    struct pollfd *fds; /* indexed by rank; element 0 is the listener */
    struct listener *listener;
    int32_t *ranks; /* sorted by node */
};

/* Errors are ignored: if the rank has died, its node's leader or the first collective notices. */
static void send_reply(int fd, const struct message *reply)
{
    socket_send(fd, reply->frame.bytes, reply->frame.size, clock_now() + TRANSFER_SECONDS);
}

static void send_error(int fd, int rc)
{
    struct message reply = message_start(TCP_ERROR);

    message_int(&reply, &(int){-rc}, 1, 4095);
    message_text(&reply, (char *)error_text(), ERROR_MAX);
    send_reply(fd, &reply);
    message_clear(&reply);
}

static int check_client(const struct server *server, const struct client *client)
{
    const struct hello *hello = &client->hello;

    if (hello->size != server->size || hello->rank >= server->size)
        return error_set(EINVAL, "rank %d on %s has a WORLD_SIZE of %d, but rank 0 has %d",
                         hello->rank, client->peer.head.name, hello->size, server->size);
    if (server->clients[hello->rank].present)
        return error_set(EINVAL, "two processes, on %s and on %s, both have RANK %d",
                         server->clients[hello->rank].peer.head.name, client->peer.head.name,
                         hello->rank);
    return 0;
}

static bool receive_client(struct client *client, int fd, struct message *hello, double deadline)
{
    tcp_hello_codec(hello, &client->hello);
    if (hello->is_broken || message_receive(fd, &client->received, TCP_PEER_INFO_MAX, deadline) < 0)
        return false;
    peer_info_codec(&client->received, &client->peer);
    if (client->received.is_broken)
        return false;

    struct message accepted = message_start(TCP_ACCEPTED);
    return message_send(fd, &accepted, deadline) == 0;
}

static int add_client(struct server *server, int fd, struct message *hello)
{
    double deadline = MIN(server->deadline, clock_now() + TRANSFER_SECONDS);
    struct client client = {.present = true};
    int rc = 0;

    /* A rank whose connection fails here has not joined, and may try again. */
    if (receive_client(&client, fd, hello, deadline) && (rc = check_client(server, &client)) == 0) {
        server->clients[client.hello.rank] = client;
        server->fds[client.hello.rank] = (struct pollfd){fd, POLLIN, 0};
        server->present++;
        server->deadline = MIN(server->deadline, clock_now() + client.hello.timeout_ms / 1000.0);
        return 0;
    }
    if (rc < 0)
        send_error(fd, rc);
    message_clear(&client.received);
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
    struct message hello;

    while (server->present < server->size) {
        if (clock_now() > server->deadline)
            return report_missing(server);
        poll(server->fds, server->size, clock_ms_until(server->deadline));
        for (int rank = 1; rank < server->size; rank++)
            if (server->fds[rank].revents)
                return error_set(ECONNRESET, "rank %d on %s died at the rendezvous", rank,
                                 server->clients[rank].peer.head.name);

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

/* Completes the peer info of the node whose ranks begin at `start`. Returns how many it has. */
static int group_node(struct server *server, int start)
{
    struct client *leader = &server->clients[server->ranks[start]];
    int count = 0;

    for (; start + count < server->size; count++) {
        struct client *client = &server->clients[server->ranks[start + count]];

        if (strcmp(client->hello.node_key, leader->hello.node_key) != 0)
            break;
        if (client->hello.local_id != count)
            return error_set(EINVAL,
                             "rank %d on %s has LOCAL_RANK %d where %d is due; a node's ranks "
                             "must count from 0",
                             client->hello.rank, client->peer.head.name, client->hello.local_id,
                             count);
        client->node_start = start;
    }
    leader->peer.ranks = server->ranks + start;
    leader->peer.head.rank_count = count;
    return count;
}

static int make_peer_table(struct server *server, struct message *entries)
{
    if (!(server->ranks = calloc(server->size, sizeof *server->ranks)))
        return error_no_memory();
    for (int rank = 0; rank < server->size; rank++)
        server->ranks[rank] = rank;
    qsort_r(server->ranks, server->size, sizeof *server->ranks, compare_by_node, server->clients);
    for (int start = 0, count; start < server->size; start += count) {
        if ((count = group_node(server, start)) < 0)
            return count;
        peer_info_write(entries, &server->clients[server->ranks[start]].peer);
    }
    return entries->is_broken ? error_no_memory() : 0;
}

/* Leaders get every entry, and other ranks only their own node's, which is written to `own`. */
static const struct message *entries_for(const struct server *server, int rank,
                                         const struct message *all, struct message *own)
{
    const struct client *client = &server->clients[rank];

    if (client->hello.local_id == 0)
        return all;
    message_clear(own);
    *own = message_start(TCP_ENTRIES);
    peer_info_write(own, &server->clients[server->ranks[client->node_start]].peer);
    return own;
}

/* rc is the result of gathering the ranks. */
static int send_replies(struct server *server, int rc, struct peer_table *table)
{
    struct message all = message_start(TCP_ENTRIES), own = {0};

    if (rc == 0)
        rc = make_peer_table(server, &all);
    for (int rank = 1; rank < server->size; rank++) {
        if (!server->clients[rank].present)
            continue;
        if (rc < 0)
            send_error(server->fds[rank].fd, rc);
        else
            send_reply(server->fds[rank].fd, entries_for(server, rank, &all, &own));
        close(server->fds[rank].fd);
    }
    if (rc == 0) {
        const struct buffer *frame = &entries_for(server, 0, &all, &own)->frame;
        struct message entries = message_open(frame->bytes, frame->size);

        rc = peer_table_read(table, &entries, server->size);
    }
    for (int rank = 1; rank < server->size; rank++)
        message_clear(&server->clients[rank].received);
    message_clear(&all);
    message_clear(&own);
    free(server->ranks);
    return rc;
}

int tcp_serve(struct peer_table *table, int listen_fd, const struct handshake *handshake,
              const struct hello *own, const struct peer_info *own_peer, double timeout)
{
    struct server server = {own->size, 1, timeout, .deadline = clock_now() + timeout};
    int rc = listener_create(&server.listener, listen_fd, handshake);

    if (rc < 0)
        return rc;
    server.clients = calloc(server.size, sizeof *server.clients);
    server.fds = calloc(server.size, sizeof *server.fds);
    if (server.clients && server.fds) {
        server.clients[0] = (struct client){.present = true, *own, *own_peer};
        for (int rank = 0; rank < server.size; rank++)
            server.fds[rank] = (struct pollfd){rank ? -1 : listener_fd(server.listener), POLLIN, 0};
        rc = gather(&server);
        /*
         * Stop listening before replying. Otherwise a rank that goes on to its next distspawn_init
         * could connect to this listener again.
         */
        listener_destroy(server.listener);
        rc = send_replies(&server, rc, table);
    } else {
        listener_destroy(server.listener);
        rc = error_no_memory();
    }
    free(server.fds);
    free(server.clients);
    return rc;
}
