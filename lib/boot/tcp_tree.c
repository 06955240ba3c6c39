#include "boot/tcp_tree.h"

#include <errno.h>

#define TREE_PROTOCOL "distspawn tree 1"
#define PARENT_SECONDS 2 /* enough for TCP to repeat a lost SYN */

static void request_from_rank_zero(struct tree *tree)
{
    link_close(&tree->parent);
    tree->parent_limit = NEVER;
    if (exchange_has_table(tree->exchange))
        return;

    struct message request = message_start(TCP_REQUEST);
    message_int(&request, &(int){(int)tree->exchange->table.size}, 0, INT32_MAX);
    tcp_send(tree->upstream, request);
}

static bool on_parent_message(struct link *link, struct message *message)
{
    struct tree *tree = CONTAINER_OF(link, struct tree, parent);
    bool has_accepted = isinf(tree->parent_limit);

    tree->parent_limit = NEVER;
    if (!has_accepted)
        return message->type == TCP_ACCEPTED;
    if (message->type != TCP_CHUNK || !exchange_read_chunk(tree->exchange, message))
        exchange_fail_here(tree->exchange, tcp_garbled());
    return true;
}

static void on_parent_closed(struct link *link)
{
    request_from_rank_zero(CONTAINER_OF(link, struct tree, parent));
}

void tree_connect(struct tree *tree, const struct parent_address *parent)
{
    struct handshake handshake;
    int fd = socket_start_connect(&parent->endpoint);

    if (fd < 0 || link_open(&tree->parent, &tree->exchange->loop, fd) < 0) {
        request_from_rank_zero(tree);
        return;
    }
    handshake_init(&handshake, TREE_PROTOCOL, parent->secret);
    tcp_send(&tree->parent, handshake_start_hello(&handshake));
    tree->parent_limit = wait_timer_read(&tree->exchange->timer) + PARENT_SECONDS;
}

/* A child that is not served asks rank 0, so no failure here matters. */
static void on_child(struct watch *watch)
{
    struct tree *tree = CONTAINER_OF(watch, struct tree, watch);
    struct message hello;
    int fd = listener_accept(tree->listener, &hello);

    if (fd >= 0) {
        struct link *link = &tree->children[tree->child_count++].link;

        *link = (struct link){.on_message = tcp_refuse_message, .on_closed = tcp_ignore_close};
        link_open(link, &tree->exchange->loop, fd);
        tcp_send(link, message_start(TCP_ACCEPTED));
    }
    if (tree->child_count == TCP_TREE_DEGREE || (fd < 0 && fd != -EAGAIN))
        exchange_unlisten(tree->exchange, &tree->listener, watch);
}

int tree_open(struct tree *tree, struct exchange *exchange, struct link *upstream,
              struct parent_address *own)
{
    struct handshake handshake;

    *tree =
        (struct tree){exchange, upstream,
                      .parent = {.on_message = on_parent_message, .on_closed = on_parent_closed},
                      .parent_limit = NEVER, .watch.on_ready = on_child};
    if (exchange->report.size <= TCP_TREE_DEGREE + 1) /* rank 0 is everyone's parent */
        return 0;

    int rc = secret_create(own->secret), fd = rc < 0 ? rc : socket_listen(0);
    if (fd < 0)
        return fd;
    own->endpoint.port = socket_port(fd);
    handshake_init(&handshake, TREE_PROTOCOL, own->secret);
    return exchange_listen(exchange, &tree->listener, &tree->watch, fd, &handshake);
}

void tree_close(struct tree *tree)
{
    link_close(&tree->parent);
    for (int i = 0; i < tree->child_count; i++)
        link_close(&tree->children[i].link);
    exchange_unlisten(tree->exchange, &tree->listener, &tree->watch);
}

void tree_advance(struct tree *tree)
{
    if (wait_timer_read(&tree->exchange->timer) > tree->parent_limit)
        request_from_rank_zero(tree);
    for (int i = 0; i < tree->child_count; i++)
        tcp_send_chunks(&tree->children[i].link, &tree->exchange->table, &tree->children[i].sent);
}
