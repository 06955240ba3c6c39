#include "net/network.h"

#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"

static bool format_address(char text[HOST_MAX], const struct sockaddr *address)
{
    return getnameinfo(address, sizeof(struct sockaddr_in6), text, HOST_MAX, NULL, 0,
                       NI_NUMERICHOST) == 0;
}

static bool is_loopback(const char *address)
{
    return text_starts_with(address, "127.") || strcmp(address, "::1") == 0;
}

/* True if the interface is up and this is an IP address, other than a link-local IPv6 one. */
static bool is_usable(const struct ifaddrs *entry)
{
    const struct sockaddr *address = entry->ifa_addr;

    if (!address || !(entry->ifa_flags & IFF_UP))
        return false;
    return address->sa_family == AF_INET ||
           (address->sa_family == AF_INET6 &&
            !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr));
}

/* Appends "mlx5_0:1," for each port that matches a pattern ending in DEVICE/ports/N. */
static void list_rdma_ports(char list[UCX_DEVICES_MAX], const char *pattern)
{
    glob_t found;

    if (glob(pattern, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *path = found.gl_pathv[i], *port = strrchr(path, '/') + 1;

        *(port - strlen("/ports/")) = '\0';
        text_append(list, UCX_DEVICES_MAX, "%s:%s,", strrchr(path, '/') + 1, port);
    }
    globfree(&found);
}

int network_select(struct network *network, const char *iface)
{
    struct ifaddrs *entries;
    char others[200] = "", pattern[PATH_MAX];
    bool is_prefix = false;

    *network = (struct network){0};
    if (getifaddrs(&entries) < 0)
        return error_errno("cannot list the network interfaces");
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        if (!is_usable(entry))
            continue;
        if (strcmp(entry->ifa_name, iface) != 0) {
            is_prefix |= text_starts_with(entry->ifa_name, iface);
            if (!strstr(others, entry->ifa_name))
                text_append(others, sizeof others, " %s", entry->ifa_name);
        } else if (!*network->address) { /* IPv4 comes first */
            format_address(network->address, entry->ifa_addr);
        }
    }
    freeifaddrs(entries);
    if (!*network->address)
        return error_set(ENODEV,
                         "iface=%s names no interface that is up with an address; it has:%s", iface,
                         others);

    text_copy(network->gloo, sizeof network->gloo, iface);
    /* NCCL matches a prefix, unless the name follows an equals sign. */
    text_format(network->nccl, sizeof network->nccl, "%s%s", is_prefix ? "=" : "", iface);
    /* Given only the interface's name, UCX would use TCP even on an InfiniBand adapter. */
    text_format(pattern, sizeof pattern, "/sys/class/net/%s/device/infiniband/*/ports/*", iface);
    list_rdma_ports(network->ucx, pattern);
    text_append(network->ucx, sizeof network->ucx, "%s", iface);
    return 0;
}

static void find_interface(char name[IF_NAMESIZE], const char *address)
{
    struct ifaddrs *entries;
    char text[HOST_MAX];

    if (getifaddrs(&entries) < 0)
        return;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        if (is_usable(entry) && format_address(text, entry->ifa_addr) && strcmp(text, address) == 0)
            text_copy(name, IF_NAMESIZE, entry->ifa_name);
    freeifaddrs(entries);
}

struct route {
    char source[HOST_MAX], target[HOST_MAX];
};

/* Asks the kernel for the route to a host by connecting a UDP socket, which sends no packet. */
static bool route_find(struct route *route, const char *host)
{
    struct addrinfo hints = {.ai_socktype = SOCK_DGRAM}, *addresses;
    struct sockaddr_storage own;
    bool found = false;

    if (!host || !*host || getaddrinfo(host, "9", &hints, &addresses) != 0)
        return false;
    for (const struct addrinfo *a = addresses; a && !found; a = a->ai_next) {
        int fd = socket(a->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

        found = fd >= 0 && connect(fd, a->ai_addr, a->ai_addrlen) == 0 &&
                getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}) == 0 &&
                format_address(route->source, (struct sockaddr *)&own) &&
                format_address(route->target, a->ai_addr);
        fd_close(&fd);
    }
    freeaddrinfo(addresses);
    return found;
}

static bool route_is_local(const struct route *route)
{
    return is_loopback(route->target) || strcmp(route->source, route->target) == 0;
}

bool network_is_this_host(const char *host)
{
    struct route route;

    return route_find(&route, host) && route_is_local(&route);
}

bool network_name_resolves(const char *host)
{
    struct addrinfo *addresses;
    int rc = getaddrinfo(host, NULL, NULL, &addresses);

    if (rc == 0)
        freeaddrinfo(addresses);
    return rc == 0 || rc == EAI_AGAIN;
}

static bool is_container_bridge(const char *name)
{
    static const char *const prefixes[] = {"docker", "br-", "virbr", "podman", "cni", "lxc", "lxd"};

    for (int i = 0; i < LENGTH(prefixes); i++)
        if (text_starts_with(name, prefixes[i]))
            return true;
    return false;
}

/* Whether other hosts can reach a route's source, and on which interface. */
static bool route_is_reachable(const struct route *route, char interface[IF_NAMESIZE])
{
    interface[0] = '\0';
    if (!is_loopback(route->source))
        find_interface(interface, route->source);
    return *interface && !(route_is_local(route) && is_container_bridge(interface));
}

void network_choose_gloo_iface(struct network *network, const char *const hosts[], int count)
{
    char name[HOST_MAX] = "", interface[IF_NAMESIZE];
    struct route route;

    gethostname(name, sizeof name - 1);
    if (route_find(&route, name) && route_is_local(&route) && route_is_reachable(&route, interface))
        return;
    for (int i = 0; i < count && !*network->gloo; i++)
        if (route_find(&route, hosts[i]) && route_is_reachable(&route, interface))
            text_copy(network->gloo, sizeof network->gloo, interface);
}

static bool is_private_to_host(const struct ifaddrs *entry)
{
    return is_container_bridge(entry->ifa_name) || (entry->ifa_flags & IFF_LOOPBACK);
}

void network_list_ucx_devices(char list[UCX_DEVICES_MAX])
{
    struct ifaddrs *entries = NULL;
    char item[IF_NAMESIZE + 2];

    list[0] = '\0';
    list_rdma_ports(list, "/sys/class/infiniband/*/ports/*");
    getifaddrs(&entries);
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        text_format(item, sizeof item, "%s,", entry->ifa_name);
        if (is_usable(entry) && !is_private_to_host(entry) && !strstr(list, item))
            text_append(list, UCX_DEVICES_MAX, "%s", item);
    }
    freeifaddrs(entries);
    if (*list)
        list[strlen(list) - 1] = '\0';
    else
        text_copy(list, UCX_DEVICES_MAX, "lo");
}

int network_list_addresses(char addresses[ADDRESSES_MAX][HOST_MAX])
{
    struct ifaddrs *entries = NULL;
    int count = 0;

    getifaddrs(&entries);
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        if (count < ADDRESSES_MAX - 1 && is_usable(entry) && !is_private_to_host(entry))
            count += format_address(addresses[count], entry->ifa_addr);
    freeifaddrs(entries);
    text_copy(addresses[count], HOST_MAX, "127.0.0.1");
    return count + 1;
}
