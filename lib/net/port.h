/*
 * The two ports of a job: MASTER_PORT for the application, DISTSPAWN_PORT for the library.
 *
 * A port is reserved against other distspawn jobs by holding an abstract socket that is named
 * after it. Holding the port itself would turn away any listener that lacks SO_REUSEADDR.
 */
#pragma once

enum { PORT_MASTER, PORT_LIBRARY, PORT_COUNT };

/* What the words port= and ports= ask for. Each is 0 where they are silent. */
struct port_request {
    int master;
    int first, last;
};

/* Unbound until used. A child that binds one reserves the port for as long as the parent lives. */
struct port_locks {
    int fds[PORT_COUNT];
};

int port_locks_open(struct port_locks *locks);
void port_locks_close(struct port_locks *locks);

/* Fails with -EADDRINUSE if something on this host has the port. */
int port_reserve(struct port_locks *locks, int which, int port);

/*
 * Picks both ports, starting from a place in the range that depends on the seed. They are reserved
 * if locks is given. Else the master is another host, and ports that answer there are passed over.
 */
int ports_choose(int ports[PORT_COUNT], const struct port_request *request, unsigned seed,
                 struct port_locks *locks, const char *master);

/* Neighbouring jobs, and the steps of each, start from different ports. */
static inline unsigned ports_seed(unsigned job, unsigned step)
{
    return job * 37 + step;
}

/* The index-th of a series of ports that every host works out alike, whatever its own settings. */
int ports_agree(const struct port_request *request, unsigned seed, int index);
