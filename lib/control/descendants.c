#include "control/descendants.h"

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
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

static bool is_descendant(pid_t pid, pid_t ancestor)
{
    for (int generation = 0; pid > 0 && generation < GENERATIONS_MAX; generation++)
        if ((pid = parent_of(pid)) == ancestor)
            return true;
    return false;
}

void descendants_signal(int signal)
{
    DIR *processes = opendir("/proc");
    int pid;

    if (!processes)
        return;
    for (struct dirent *entry; (entry = readdir(processes));)
        if (text_to_int(entry->d_name, 1, INT_MAX, &pid) && is_descendant(pid, getpid()))
            kill(pid, signal);
    closedir(processes);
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
