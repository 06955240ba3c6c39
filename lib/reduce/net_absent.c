/* In place of net.c, under --without-ucx. No net is ever opened, so only that can be reached. */
#include "reduce/net.h"

#include <errno.h>

static int refuse(void)
{
    return error_set(ENOTSUP, "this libdistspawn was built without UCX, and so for one node only; "
                              "build it again with libucx-dev installed");
}

int net_open(struct net **out, const void **address, size_t *address_size)
{
    (void)out, (void)address, (void)address_size;
    return refuse();
}

int net_start(struct net *net, const struct roster *roster, struct node *node)
{
    (void)net, (void)roster, (void)node;
    return refuse();
}

int net_transfer(struct net *net, const struct transfer *transfer)
{
    (void)net, (void)transfer;
    return refuse();
}

int net_check(struct net *net, bool needs_all)
{
    (void)net, (void)needs_all;
    return refuse();
}

void net_fail(struct net *net, int rc)
{
    (void)net, (void)rc;
}

void net_close(struct net *net, int rc)
{
    (void)net, (void)rc;
}
