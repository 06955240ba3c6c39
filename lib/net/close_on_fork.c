#include "net/close_on_fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/text.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer listed; /* of int */

/* The number stays taken, as the child's copy of a library may still close it. */
static void replace(int fd, int null)
{
    char path[40], line[256];

    text_format(path, sizeof path, "/proc/self/fdinfo/%d", fd);

    /* Of an epoll descriptor, it has lines such as "tfd: 7 events: 19 ... ino:61af sdev:8". */
    FILE *info = fopen(path, "re");
    while (info && fgets(line, sizeof line, info)) {
        const char *inode = strstr(line, " ino:");
        int watched = text_starts_with(line, "tfd:") ? (int)strtol(line + 4, NULL, 10) : -1;
        struct stat status;

        /* The parent shares the set, and may have given that number to another file by now. */
        if (inode && fstat(watched, &status) == 0 && status.st_ino == strtoull(inode + 5, NULL, 16))
            replace(watched, null);
    }
    if (info)
        fclose(info);
    dup3(null, fd, O_CLOEXEC);
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_in_child(void)
{
    int null = listed.size ? open("/dev/null", O_RDWR | O_CLOEXEC) : -1;

    for (size_t i = 0; null >= 0 && i < listed.size / sizeof(int); i++)
        replace(((int *)listed.bytes)[i], null);
    if (null >= 0)
        close(null);
    buffer_clear(&listed);
    drop_lock();
}

static void install(void)
{
    pthread_atfork(take_lock, drop_lock, close_in_child);
}

void close_on_fork_add(int fd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, install);
    take_lock();
    if (fd >= 0)
        buffer_append(&listed, &fd, sizeof fd);
    drop_lock();
}

void close_on_fork_remove(int fd)
{
    take_lock();
    for (size_t i = 0; i < listed.size / sizeof fd; i++) {
        int *fds = (int *)listed.bytes;

        if (fds[i] == fd) {
            fds[i] = fds[0];
            buffer_take(&listed, sizeof fd);
            break;
        }
    }
    drop_lock();
}
