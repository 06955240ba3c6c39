/*
 * startup ROUNDS [FREE_FILES]: joins and leaves the job so many times, with two barriers in each.
 * It prints a line of JSON with the last result, and with what it holds before the first round, at
 * half time and in the end. With FREE_FILES, it leaves the library only so many descriptors.
 */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/text.h"
#include "expect.h"

struct usage {
    long resident_kib, files, file_limit;
    long node_sent, node_received; /* bytes on eth0 */
};

static long read_counter(const char *name)
{
    char text[32];

    text_read_file(text, sizeof text, "/sys/class/net/eth0/statistics/%s", name);
    return number(text);
}

static struct usage measure(void)
{
    struct usage usage = {.node_sent = read_counter("tx_bytes"),
                          .node_received = read_counter("rx_bytes")};
    DIR *files = opendir("/proc/self/fd");
    struct rlimit limit;
    char text[256];

    EXPECT(files && getrlimit(RLIMIT_NOFILE, &limit) == 0);
    while (readdir(files))
        usage.files++;
    closedir(files);
    EXPECT(text_read_file(text, sizeof text, "/proc/self/statm"));
    usage.resident_kib = number(strchr(text, ' ')) * getpagesize() / 1024;
    usage.file_limit = (long)limit.rlim_cur;
    return usage;
}

static void leave_free_files(int count)
{
    int lowest = open("/dev/null", O_RDONLY);

    EXPECT(lowest >= 0 && close(lowest) == 0);
    EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest + count, lowest + count}) == 0);
}

static int join_and_leave(int *rank, int *nodes)
{
    distspawn_t *ds;
    int rc = distspawn_init(&ds, getenv("INIT"));

    for (int i = 0; rc == 0 && i < 2; i++)
        rc = distspawn_barrier(ds, DISTSPAWN_WORLD);
    if (rc == 0) {
        *rank = distspawn_rank(ds, DISTSPAWN_WORLD);
        *nodes = distspawn_node_count(ds);
    }
    distspawn_finalize(ds);
    return rc;
}

#define SERIES(name) \
    printf(", \"" #name "\": [%ld, %ld, %ld]", usage[0].name, usage[1].name, usage[2].name)

int main(int argc, char **argv)
{
    EXPECT(argc > 1);

    struct usage usage[3] = {measure()};
    int rank = -1, nodes = 0, rc = 0;
    long rounds = number(argv[1]);

    if (argc > 2)
        leave_free_files((int)number(argv[2]));
    for (long round = 1; rc == 0 && round <= rounds; round++)
        if ((rc = join_and_leave(&rank, &nodes)) == 0 && round >= rounds / 2)
            usage[round == rounds / 2 ? 1 : 2] = measure();
    printf("{\"rank\": %d, \"nodes\": %d, \"rc\": %d, \"error\": \"%s\"", rank, nodes, rc,
           rc ? distspawn_last_error() : "");
    SERIES(resident_kib);
    SERIES(files);
    SERIES(file_limit);
    SERIES(node_sent);
    SERIES(node_received);
    puts("}");
    return 0;
}
