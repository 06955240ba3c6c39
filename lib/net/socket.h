/* Stream sockets with deadlines. All are non-blocking and close on exec. */
#pragma once

#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#define HOST_MAX 256

struct endpoint {
    char host[HOST_MAX];
    int port;
};

/* Takes HOST:PORT, or [ADDRESS]:PORT for IPv6. */
int endpoint_parse(struct endpoint *endpoint, const char *text);

/* Each returns a descriptor. Port 0 is any free one; IPv4 and IPv6 share the socket. */
int socket_bind(int port);
int socket_listen(int port);
/* One attempt at each of the host's addresses. */
int socket_connect(const char *host, int port, double deadline);

int socket_port(int fd);

/* Makes a peer whose machine has vanished an error after about this many seconds of silence. */
void socket_keep_alive(int fd, int seconds);

/* A name in the abstract namespace, which leaves no file behind. Returns the address's length. */
socklen_t socket_abstract_address(struct sockaddr_un *address, const char *name);

/* These set no message and are async-signal-safe. A closed connection is -ECONNRESET. */
int socket_connect_address(const struct sockaddr *address, socklen_t size, double deadline);
int socket_await(int fd, short events, double deadline);
int socket_send(int fd, const void *data, size_t size, double deadline);
int socket_receive(int fd, void *data, size_t size, double deadline);

/* Closes *fd unless it is negative, and makes it so. */
void fd_close(int *fd);
