/*
 * Linux has no close-on-fork flag. A child that kept our sockets, such as a data loader, would hide
 * this process's death from its peers. So a handler closes the listed descriptors in every child of
 * fork. For an epoll descriptor, it closes all that it watches too.
 */
#pragma once

/* Both accept -1. Remove a descriptor before closing it. */
void close_on_fork_add(int fd);
void close_on_fork_remove(int fd);
