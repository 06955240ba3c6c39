/* Prints the report of `distspawn check`, as a table or as JSON. */
#include "check.h"

#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "base/macros.h"
#include "gpu/probe.h"

static const char *const binding_names[] = {"none", "holds", "broken"};

static double gigabytes_per_second(double seconds)
{
    return (double)PROBE_BYTES / seconds / 1e9;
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

void check_print_table(const struct report *report)
{
    printf("%d rank%s on %d node%s; rendezvous: %s\n\n", report->size, report->size == 1 ? "" : "s",
           report->nodes, report->nodes == 1 ? "" : "s", report->rendezvous);
    if (report->results)
        print_ranks(report);
    printf("\nVerified all-reduce of %zu MiB  %9s %9s %9s\n%-29s", PROBE_BYTES / MIB, "HOST",
           "NCCL", "STAGED", "GB/s");
    for (int test = 0; test < TEST_COUNT; test++) {
        if (report->seconds[test] > 0)
            printf(" %9.2f", gigabytes_per_second(report->seconds[test]));
        else
            printf(" %9s", "-");
    }
    puts("\n");
    if (report->left_out)
        printf("Left out: %s.\n", report->left_out);
    if (report->fault_count == 0)
        puts("No fault found.");
    for (int i = 0; i < report->fault_count; i++)
        printf("FAULT: %s\n", report->faults[i]);
}

void check_print_json(const struct report *report)
{
    static const char *const test_names[] = {"host", "nccl", "staged"};

    printf("{\"ok\": %s, \"rendezvous\": \"%s\", \"ranks\": [",
           report->fault_count ? "false" : "true", report->rendezvous);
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
        if (report->seconds[test] > 0)
            printf("{\"gb_per_s\": %.4g}", gigabytes_per_second(report->seconds[test]));
        else
            fputs("null", stdout);
    }
    fputs("}, \"left_out\": [", stdout);
    if (report->left_out)
        json_print_string(stdout, "", report->left_out);
    fputs("], \"faults\": [", stdout);
    for (int i = 0; i < report->fault_count; i++)
        json_print_string(stdout, i ? ",\n  " : "\n  ", report->faults[i]);
    puts("]}");
}
