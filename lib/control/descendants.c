#include "control/descendants.h"

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"

#define END_SECONDS 10
#define GENERATIONS_MAX 64

static pid_t parent_of(pid_t pid)
{
    char status[512];

    /* "PID (NAME) S PARENT ...", where the name may hold anything. */
    text_read_file(status, sizeof status, "/proc/%d/stat", pid);
    const char *end = strrchr(status, ')');
    return end && strlen(end) > 4 ? (pid_t)strtol(end + 4, NULL, 10) : 0;
}

static bool is_descendant(pid_t pid, pid_t ancestor, int generations)
{
    for (int generation = 0; pid > 0 && generation < generations; generation++)
        if ((pid = parent_of(pid)) == ancestor)
            return true;
    return false;
}

bool descendants_list(struct buffer *pids, bool only_children)
{
    DIR *processes = access("/proc/self", F_OK) == 0 ? opendir("/proc") : NULL;
    int pid;

    if (!processes)
        return false;
    for (struct dirent *entry; (entry = readdir(processes));)
        if (text_to_int(entry->d_name, 1, INT_MAX, &pid) &&
            is_descendant(pid, getpid(), only_children ? 1 : GENERATIONS_MAX))
            buffer_append(pids, &pid, sizeof pid);
    closedir(processes);
    return true;
}

bool descendants_signal(int signal)
{
    struct buffer list = {0};
    bool is_known = descendants_list(&list, false);

    for (size_t i = 0; i < list.size / sizeof(pid_t); i++)
        kill(((pid_t *)list.bytes)[i], signal);
    buffer_clear(&list);
    return is_known;
}

long long descendants_count_io(void)
{
    struct buffer list = {0};
    long long total = -1;
    char text[256];

    descendants_list(&list, false);
    for (size_t i = 0; i < list.size / sizeof(pid_t); i++) {
        text_read_file(text, sizeof text, "/proc/%d/io", ((pid_t *)list.bytes)[i]);

        const char *read = strstr(text, "rchar:"), *written = strstr(text, "wchar:");
        if (read && written)
            total = MAX(total, 0) + strtoll(read + 6, NULL, 10) + strtoll(written + 6, NULL, 10);
    }
    buffer_clear(&list);
    return total;
}

void descendants_kill(void)
{
    double deadline = clock_now() + END_SECONDS;

    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0 && clock_now() < deadline;) {
        if (reaped == 0) {
            descendants_signal(SIGKILL);
            clock_sleep(0.005);
        }
    }
}
