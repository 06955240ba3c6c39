/* Prints the report of `distspawn check`, as a table or as JSON. */
#include "check.h"

#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "base/macros.h"
#include "base/text.h"

static const char *const binding_names[] = {"none", "holds", "broken"};

static double gigabytes_per_second(double seconds)
{
    return seconds > 0 ? (double)PROBE_BYTES / seconds / 1e9 : 0;
}

static void print_ranks(const struct report *report)
{
    int node = 4, gpus = 4, numa = 4; /* widths */

    for (const struct rank_result *result = report->results;
         result < report->results + report->size; result++) {
        node = MAX(node, (int)strlen(result->node));
        gpus = MAX(gpus, (int)strlen(result->gpus));
        numa = MAX(numa, (int)strlen(result->numa));
    }
    printf("RANK  %-*s  %-*s  %-*s  BINDING  CPUS\n", node, "NODE", gpus, "GPUS", numa, "NUMA");
    for (int rank = 0; rank < report->size; rank++) {
        const struct rank_result *result = &report->results[rank];

        printf("%4d  %-*s  %-*s  %-*s  %-7s  %s\n", rank, node, result->node, gpus,
               *result->gpus ? result->gpus : "-", numa, result->numa,
               binding_names[result->binding], result->cpus);
    }
}

/* The transports between the nodes, joined by + if they differ. */
static const char *name_transports(const struct report *report, char *text, size_t size)
{
    text[0] = '\0';
    for (int i = 0; report->node_results && i < report->nodes; i++)
        if (!strstr(text, report->node_results[i].transport))
            text_append(text, size, "%s%s", *text ? "+" : "", report->node_results[i].transport);
    return *text ? text : report->nodes > 1 ? "unknown" : report->size > 1 ? "shm" : "none";
}

static void print_speed(double gigabytes)
{
    if (gigabytes > 0)
        printf(" %9.2f", gigabytes);
    else
        printf(" %9s", "-");
}

static void print_nodes(const struct report *report)
{
    printf("\n%-29s %9s %9s %9s\n", "Each node, in GB/s", "NETWORK", "MEMORY", "GPU LINK");
    for (int i = 0; i < report->nodes; i++) {
        printf("%-29s", report->node_results[i].name);
        for (int speed = 0; speed < SPEED_COUNT; speed++)
            print_speed(report->node_results[i].speeds[speed] / 1e9);
        puts("");
    }
    if (report->nodes == 2)
        puts("It takes three nodes to tell which has a slow network.");
}

static void print_exclusion(const struct report *report)
{
    int count = 0;

    for (int i = 0; report->node_results && i < report->nodes; i++)
        if (check_excludes(&report->node_results[i]))
            printf("%s%s",
                   count++ ? "," : "\nTo keep a job off these nodes, give sbatch:\n--exclude=",
                   report->node_results[i].name);
    if (count > 0)
        puts("");
}

void check_print_table(const struct report *report)
{
    char transports[128];

    printf("%d rank%s on %d node%s; rendezvous: %s; transport: %s\n\n", report->size,
           report->size == 1 ? "" : "s", report->nodes, report->nodes == 1 ? "" : "s",
           report->rendezvous, name_transports(report, transports, sizeof transports));
    if (report->results)
        print_ranks(report);
    if (report->node_results)
        print_nodes(report);
    printf("\nVerified all-reduce of %zu MiB  %9s %9s %9s\n%-29s", PROBE_BYTES / MIB, "HOST",
           "NCCL", "STAGED", "GB/s");
    for (int test = 0; test < TEST_COUNT; test++)
        print_speed(gigabytes_per_second(report->seconds[test]));
    puts("\n");
    if (report->left_out)
        printf("Left out: %s.\n", report->left_out);
    for (int i = 0; i < report->warnings.count; i++)
        printf("WARNING: %s\n", report->warnings.texts[i]);
    if (report->faults.count == 0)
        puts("No fault found.");
    for (int i = 0; i < report->faults.count; i++)
        printf("FAULT: %s\n", report->faults.texts[i]);
    print_exclusion(report);
}

static void print_speed_json(double gigabytes)
{
    if (gigabytes > 0)
        printf("{\"gb_per_s\": %.4g}", gigabytes);
    else
        fputs("null", stdout);
}

static void print_findings_json(const char *name, const struct findings *findings)
{
    printf("], \"%s\": [", name);
    for (int i = 0; i < findings->count; i++)
        json_print_string(stdout, i ? ",\n  " : "\n  ", findings->texts[i]);
}

static void print_nodes_json(const struct report *report)
{
    static const char *const speed_names[] = {"network", "memory", "gpu_link"};
    int count = report->node_results ? report->nodes : 0;

    fputs("], \"nodes\": [", stdout);
    for (int i = 0; i < count; i++) {
        const struct node_result *node = &report->node_results[i];

        json_print_string(stdout, i ? ",\n  {\"node\": " : "\n  {\"node\": ", node->name);
        for (int speed = 0; speed < SPEED_COUNT; speed++) {
            printf(", \"%s\": ", speed_names[speed]);
            print_speed_json(node->speeds[speed] / 1e9);
        }
        fputs("}", stdout);
    }
    fputs("], \"exclude\": [", stdout);
    for (int i = 0, shown = 0; i < count; i++)
        if (check_excludes(&report->node_results[i]))
            json_print_string(stdout, shown++ ? ", " : "", report->node_results[i].name);
}

void check_print_json(const struct report *report)
{
    static const char *const test_names[] = {"host", "nccl", "staged"};
    char transports[128];

    printf("{\"ok\": %s, \"rendezvous\": \"%s\", \"ranks\": [",
           report->faults.count ? "false" : "true", report->rendezvous);
    for (int rank = 0; report->results && rank < report->size; rank++) {
        const struct rank_result *result = &report->results[rank];

        printf("%s\n  {\"rank\": %d", rank ? "," : "", rank);
        json_print_string(stdout, ", \"node\": ", result->node);
        printf(", \"gpus\": [%s], \"cpus\": \"%s\", \"numa\": \"%s\", \"binding\": \"%s\"}",
               result->gpus, result->cpus, result->numa, binding_names[result->binding]);
    }
    printf("\n], \"allreduce\": {\"bytes\": %zu", PROBE_BYTES);
    for (int test = 0; test < TEST_COUNT; test++) {
        printf(", \"%s\": ", test_names[test]);
        print_speed_json(gigabytes_per_second(report->seconds[test]));
    }
    fputs("}, \"left_out\": [", stdout);
    if (report->left_out)
        json_print_string(stdout, "", report->left_out);
    print_findings_json("faults", &report->faults);
    print_findings_json("warnings", &report->warnings);
    print_nodes_json(report);
    json_print_string(stdout,
                      "], \"transport\": ", name_transports(report, transports, sizeof transports));
    puts("}");
}
