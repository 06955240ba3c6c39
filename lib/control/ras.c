#include "control/ras.h"

#include <arpa/inet.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"
#include "net/socket.h"

#define PAUSE_SECONDS 0.4
#define SERIES_SECONDS 2.5
#define GREETING_SECONDS 0.5
#define ANSWER_SECONDS 4
#define ANSWER_MAX (16 * MIB)
#define CONNECT_ATTEMPTS 5

void ras_report_codec(struct message *message, struct ras_report *report)
{
    message_int(message, &report->fingerprint, 0, INT_MAX);
    message_int(message, &report->count, 0, RAS_FINDINGS_MAX);
    for (struct ras_finding *f = report->findings; f < report->findings + report->count; f++) {
        message_bool(message, &f->is_absent);
        message_int(message, &f->pid, 0, INT_MAX);
        message_text(message, f->address, sizeof f->address);
    }
}

bool ras_report_has(const struct ras_report *report, const struct ras_finding *finding)
{
    for (int i = 0; i < report->count; i++)
        if (report->findings[i].pid == finding->pid &&
            strcmp(report->findings[i].address, finding->address) == 0)
            return true;
    return false;
}

static void add_finding(struct ras_report *report, const struct ras_finding *finding)
{
    if (report->count < RAS_FINDINGS_MAX && !ras_report_has(report, finding))
        report->findings[report->count++] = *finding;
}

/* From "... managed by process PID on node ADDRESS". */
static void add_named_rank(struct ras_report *report, const char *line, bool is_absent)
{
    const char *process = strstr(line, " by process "), *node = strstr(line, " on node ");
    struct ras_finding finding = {.is_absent = is_absent};

    if (!process || !node)
        return;
    finding.pid = (int)(strtol(process + strlen(" by process "), NULL, 10) & INT_MAX);
    node += strlen(" on node ");
    text_format(finding.address, sizeof finding.address, "%.*s", (int)strcspn(node, " %"), node);
    add_finding(report, &finding);
}

/* The count on a line such as "3 ranks have launched up to operation 7", or -1. */
static long long launched_count(const char *line)
{
    const char *phrase = strstr(line, " launched up to operation ");

    if (phrase)
        return strtoll(phrase + strlen(" launched up to operation "), NULL, 10);
    return strstr(line, " not launched any operations") ? 0 : -1;
}

/*
 * For each kind of collective whose counts differ, the answer groups a communicator's ranks by
 * count, and lists the members of the smaller groups. Those of the lowest count are behind.
 */
void ras_parse(struct ras_report *report, char *answer)
{
    struct ras_report behind = {0};
    long long lowest = LLONG_MAX, current = -1;
    bool is_incomplete = false;
    unsigned hash = 0;

    *report = (struct ras_report){0};
    for (char *line = ""; line;) {
        line = strsep(&answer, "\n");
        if (!line || *line != ' ' || strstr(line, "ranks have different")) {
            for (int i = 0; i < behind.count; i++)
                add_finding(report, &behind.findings[i]);
            behind.count = 0;
            lowest = LLONG_MAX;
            current = -1;
            is_incomplete = line && *line == '#' && strstr(line, "INCOMPLETE");
            continue;
        }
        if (launched_count(line) >= 0) {
            current = launched_count(line);
            hash += text_hash(line); /* the order of the lines may vary */
            behind.count = current < lowest ? 0 : behind.count;
            lowest = MIN(lowest, current);
        }
        if (is_incomplete || current == lowest)
            add_named_rank(is_incomplete ? report : &behind, line, is_incomplete);
    }
    report->fingerprint = hash ? (int)(hash >> 1 | 1) : 0;
}

/* The supervisor is linked statically, and cannot resolve names. */
static int connect_to(const char *text, double deadline)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};
    struct endpoint endpoint;

    if (endpoint_parse(&endpoint, text) < 0)
        return -1;
    v4.sin_port = v6.sin6_port = htons(endpoint.port);
    if (inet_pton(AF_INET6, endpoint.host, &v6.sin6_addr) == 1)
        return socket_connect_address((struct sockaddr *)&v6, sizeof v6, deadline);
    if (inet_pton(AF_INET, strcmp(endpoint.host, "localhost") == 0 ? "127.0.0.1" : endpoint.host,
                  &v4.sin_addr) == 1)
        return socket_connect_address((struct sockaddr *)&v4, sizeof v4, deadline);
    return -1;
}

/* A node's ranks share the port, so the connection may go to one that is stopped. */
static int open_session(const char *address)
{
    static const char greeting[] = "client protocol 2\n";

    for (int attempt = 0; attempt < CONNECT_ATTEMPTS; attempt++) {
        double deadline = clock_now() + GREETING_SECONDS;
        int fd = connect_to(address, deadline);

        if (fd < 0 || (socket_send(fd, greeting, strlen(greeting), deadline) == 0 &&
                       socket_receive(fd, &(char){0}, 1, deadline) == 0))
            return fd;
        fd_close(&fd);
    }
    return -1;
}

static bool ask_once(struct ras_report *report, const char *address)
{
    static const char request[] = "timeout 1\nverbose status\n";
    int fd = open_session(address);
    double deadline = clock_now() + ANSWER_SECONDS;
    struct buffer answer = {0};
    char chunk[16 * KIB];
    ssize_t got = fd < 0 || socket_send(fd, request, strlen(request), deadline) < 0 ? -1 : 1;

    while (got > 0 && answer.size < ANSWER_MAX && socket_await(fd, POLLIN, deadline) == 0)
        if ((got = recv(fd, chunk, sizeof chunk, 0)) > 0 && !buffer_append(&answer, chunk, got))
            got = -1;

    bool is_whole = got == 0 && buffer_append(&answer, "", 1);
    if (is_whole)
        ras_parse(report, answer.bytes);
    buffer_clear(&answer);
    fd_close(&fd);
    return is_whole;
}

void ras_ask(struct ras_report *report, const char *address, int times)
{
    double end = clock_now() + SERIES_SECONDS;
    struct ras_report next;

    *report = (struct ras_report){0};
    if (!ask_once(report, address))
        return;
    /* In a healthy job the counts differ too, but not for long, and not always in the same way. */
    for (int asked = 1; asked < times && report->count > 0 && (asked < 2 || clock_now() < end);
         asked++) {
        int kept = 0;

        clock_sleep(PAUSE_SECONDS);
        if (!ask_once(&next, address))
            next = (struct ras_report){0};
        for (int i = 0; i < report->count; i++)
            if (ras_report_has(&next, &report->findings[i]))
                report->findings[kept++] = report->findings[i];
        report->count = kept;
        if (next.fingerprint != report->fingerprint)
            report->fingerprint = 0;
    }
}
