/* Learns from a memory cgroup, of v2 or v1, that the kernel has killed a process in it. */
#pragma once

/* Opens the folder of this process's memory cgroup. -1 if it has none. */
int oom_open_cgroup(void);

struct oom_source {
    int fd;        /* the file that counts the kills, or -1 */
    int limit_mib; /* the tightest of the cgroup and those above it; 0 if there is none */
};

/* For the cgroup at a path relative to that folder. */
struct oom_source oom_source_open(int cgroup, const char *path);

/* The kills so far. */
long oom_count_kills(int fd);
