/* This host's network interfaces, and which one a job should use. */
#pragma once

#include <net/if.h>
#include <stdbool.h>

#include "net/socket.h"

#define UCX_DEVICES_MAX 1024
#define ADDRESSES_MAX 8

/* What the frameworks of one node must be told. An empty string leaves them to their defaults. */
struct network {
    char gloo[IF_NAMESIZE];
    char nccl[IF_NAMESIZE + 1];
    char ucx[UCX_DEVICES_MAX];
    char address[HOST_MAX]; /* this host's, on the interface that iface= named */
};

/* Uses the interface that the user named. */
int network_select(struct network *network, const char *iface);

/*
 * Gloo announces whatever this host's name resolves to. Where other hosts cannot reach that, it
 * gets the interface toward the first of these hosts that has a usable one. Hosts may be NULL.
 */
void network_repair(struct network *network, const char *const hosts[], int count);

/* A UCX_NET_DEVICES list without the bridges of container engines, alike on every node. */
void network_list_ucx_devices(char list[UCX_DEVICES_MAX]);

/* The addresses at which other hosts may reach this one, and then loopback. Returns how many. */
int network_list_addresses(char addresses[ADDRESSES_MAX][HOST_MAX]);

bool network_is_this_host(const char *host);

/* False only for a name that does not exist, and not while the resolver is away. */
bool network_knows_name(const char *host);
