#include "net/port.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"
#include "net/socket.h"

/* The range is low, as srun cannot see another host's ephemeral ports, which may start at 9000. */
#define DEFAULT_FIRST 3400
#define DEFAULT_LAST 7999
#define PROBE_SECONDS 0.1

struct range {
    int first, last;
    bool is_default; /* so it leaves out the well-known ports */
};

/*
 * Sites and firewalls give these to PostgreSQL, DCGM, X11, Redis, IRC and Slurm, whether or not one
 * is listening now. They are in rising order.
 */
static const struct {
    int first, last;
} well_known[] = {{5432, 5432}, {5555, 5555}, {6000, 6099},
                  {6379, 6379}, {6666, 6666}, {6817, 6820}};

int port_locks_open(struct port_locks *locks)
{
    int rc = 0;

    for (int i = 0; i < PORT_COUNT; i++)
        if ((locks->fds[i] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0)
            rc = error_errno("cannot make a socket");
    if (rc < 0)
        port_locks_close(locks);
    return rc;
}

void port_locks_close(struct port_locks *locks)
{
    for (int i = 0; i < PORT_COUNT; i++)
        fd_close(&locks->fds[i]);
}

int port_reserve(struct port_locks *locks, int which, int port)
{
    struct sockaddr_un address;
    char name[32];
    int probe_fd = socket_bind(port, true);

    if (probe_fd < 0)
        return probe_fd;
    close(probe_fd);
    text_format(name, sizeof name, "distspawn-port-%d", port);

    socklen_t length = socket_abstract_address(&address, name);
    if (bind(locks->fds[which], (struct sockaddr *)&address, length) < 0)
        return error_errno("cannot use port %d", port);
    return 0;
}

/* The kernel may give a port in this range to any outgoing connection, at any time. */
static struct range ephemeral_range(void)
{
    char text[32], *rest;

    text_read_file(text, sizeof text, "/proc/sys/net/ipv4/ip_local_port_range");
    int first = (int)strtol(text, &rest, 10);
    return (struct range){first, (int)strtol(rest, NULL, 10), false};
}

/* If the usual range overlaps this host's ephemeral ports, prefers the larger gap beside them. */
static struct range default_range(void)
{
    const struct range usual = {DEFAULT_FIRST, DEFAULT_LAST, true}, ephemeral = ephemeral_range();
    const struct range below = {1024, ephemeral.first - 1, true};
    const struct range above = {ephemeral.last + 1, 65535, true};

    if (ephemeral.first > usual.last || ephemeral.last < usual.first)
        return usual;

    struct range wider = below.last - below.first > above.last - above.first ? below : above;
    return wider.last - wider.first >= 100 ? wider : usual;
}

struct search {
    struct port_locks *locks;
    const char *master;
    port_probe *probe; /* NULL once it got no answer; later ports are not probed */
    unsigned seed;
    int master_index;
    bool wants_unused; /* so that a program can bind the port without SO_REUSEADDR */
};

static bool is_unused(int port)
{
    int fd = socket_bind(port, false);

    return fd >= 0 && close(fd) == 0;
}

static bool try_port(struct search *search, int which, int port)
{
    if (search->wants_unused && !is_unused(port))
        return false;
    if (search->locks)
        return port_reserve(search->locks, which, port) == 0;
    if (!search->probe)
        return true;

    int fd = search->probe(search->master, port, clock_now() + PROBE_SECONDS);
    if (fd >= 0)
        close(fd);
    else if (fd != -ECONNREFUSED)
        search->probe = NULL;
    return fd < 0;
}

/* How many ports of the i-th well-known run the range leaves out. */
static int left_out(struct range range, int i)
{
    int count = MIN(range.last, well_known[i].last) - MAX(range.first, well_known[i].first) + 1;

    return range.is_default ? MAX(count, 0) : 0;
}

static int size_of(struct range range)
{
    int size = range.last - range.first + 1;

    for (int i = 0; i < LENGTH(well_known); i++)
        size -= left_out(range, i);
    return size;
}

static int port_at(struct range range, unsigned seed, int index)
{
    int port = range.first + (int)(((uint64_t)seed * PORT_COUNT + index) % size_of(range));

    for (int i = 0; i < LENGTH(well_known); i++)
        if (port >= well_known[i].first)
            port += left_out(range, i);
    return port;
}

/*
 * Jobs take ports in adjacent pairs, and only the first of a pair is sure to answer a probe. So the
 * search for MASTER_PORT tries the even offsets before the odd ones, and the search for the
 * library's port starts just after MASTER_PORT.
 */
static bool find_port(struct search *search, int ports[PORT_COUNT], int which, struct range range)
{
    int size = size_of(range), evens = howmany(size, 2);

    for (int i = 0; i < size; i++) {
        int paired = i < evens ? 2 * i : 2 * (i - evens) + 1;
        int index = which == PORT_MASTER ? paired : search->master_index + 1 + i;
        int port = port_at(range, search->seed, index);

        if (port != ports[PORT_MASTER] && try_port(search, which, port)) {
            ports[which] = port;
            search->master_index = index;
            return true;
        }
    }
    return false;
}

static bool find_master_port(struct search *search, int ports[PORT_COUNT], struct range range)
{
    search->wants_unused = search->locks;

    bool is_found = search->locks && find_port(search, ports, PORT_MASTER, range);
    search->wants_unused = false;
    return is_found || find_port(search, ports, PORT_MASTER, range);
}

static int choose(int ports[PORT_COUNT], const struct port_request *request, struct search search)
{
    struct port_locks *locks = search.locks;
    const char *master = search.master;
    struct range range = {request->first, request->last, false};

    if (range.first == 0)
        range = default_range();
    ports[PORT_MASTER] = request->master;
    if (request->master && locks && port_reserve(locks, PORT_MASTER, request->master) < 0)
        return error_set(EADDRINUSE, "port=%d is in use on %s; choose another, or leave port= out",
                         request->master, master);
    if (!request->master && !find_master_port(&search, ports, range))
        return error_set(EADDRINUSE,
                         "no port in %d-%d is free on %s; widen ports=, or give port=", range.first,
                         range.last, master);
    /* Most programs never use the library's port, so a narrow range must not stop them. */
    if (!find_port(&search, ports, PORT_LIBRARY, range) &&
        !find_port(&search, ports, PORT_LIBRARY, default_range()))
        return error_set(EADDRINUSE, "no second port is free on %s; widen ports=", master);
    return 0;
}

int ports_reserve(int ports[PORT_COUNT], const struct port_request *request, unsigned seed,
                  struct port_locks *locks, const char *master)
{
    return choose(ports, request, (struct search){locks, master, .seed = seed});
}

int ports_probe(int ports[PORT_COUNT], const struct port_request *request, unsigned seed,
                port_probe *probe, const char *master)
{
    return choose(ports, request, (struct search){NULL, master, probe, .seed = seed});
}

int ports_candidate(const struct port_request *request, unsigned seed, int index)
{
    struct range range = {request->first, request->last, false};

    return port_at(range.first ? range : (struct range){DEFAULT_FIRST, DEFAULT_LAST, true}, seed,
                   index);
}
