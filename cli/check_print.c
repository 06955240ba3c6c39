/* The report of distspawn check, as a table and as JSON. */
#include "check.h"

#include <stdio.h>
#include <string.h>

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

    for (const struct finding *f = report->findings; f < report->findings + report->size; f++) {
        node = MAX(node, (int)strlen(f->node));
        gpus = MAX(gpus, (int)strlen(f->gpus));
        numa = MAX(numa, (int)strlen(f->numa));
    }
    printf("RANK  %-*s  %-*s  %-*s  BINDING  CPUS\n", node, "NODE", gpus, "GPUS", numa, "NUMA");
    for (int rank = 0; rank < report->size; rank++) {
        const struct finding *f = &report->findings[rank];

        printf("%4d  %-*s  %-*s  %-*s  %-7s  %s\n", rank, node, f->node, gpus,
               *f->gpus ? f->gpus : "-", numa, f->numa, binding_names[f->binding], f->cpus);
    }
}

void check_print_table(const struct report *report)
{
    printf("%d rank%s on %d node%s; rendezvous: %s\n\n", report->size, report->size == 1 ? "" : "s",
           report->nodes, report->nodes == 1 ? "" : "s", report->rendezvous);
    if (report->findings)
        print_ranks(report);
    printf("\nVerified all-reduce of %zu MiB  %9s %9s %9s\n%-29s", PROBE_BYTES / MIB, "HOST",
           "NCCL", "STAGED", "GB/s");
    for (int trial = 0; trial < TRIALS; trial++) {
        if (report->seconds[trial] > 0)
            printf(" %9.2f", gigabytes_per_second(report->seconds[trial]));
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

static void print_string(const char *before, const char *text)
{
    printf("%s\"", before);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\')
            printf("\\u%04x", *c);
        else
            putchar(*c);
    }
    putchar('"');
}

void check_print_json(const struct report *report)
{
    static const char *const trial_names[] = {"host", "nccl", "staged"};

    printf("{\"ok\": %s, \"rendezvous\": \"%s\", \"ranks\": [",
           report->fault_count ? "false" : "true", report->rendezvous);
    for (int rank = 0; report->findings && rank < report->size; rank++) {
        const struct finding *f = &report->findings[rank];

        printf("%s\n  {\"rank\": %d", rank ? "," : "", rank);
        print_string(", \"node\": ", f->node);
        printf(", \"gpus\": [%s], \"cpus\": \"%s\", \"numa\": \"%s\", \"binding\": \"%s\"}",
               f->gpus, f->cpus, f->numa, binding_names[f->binding]);
    }
    printf("\n], \"allreduce\": {\"bytes\": %zu", PROBE_BYTES);
    for (int trial = 0; trial < TRIALS; trial++) {
        printf(", \"%s\": ", trial_names[trial]);
        if (report->seconds[trial] > 0)
            printf("{\"gb_per_s\": %.4g}", gigabytes_per_second(report->seconds[trial]));
        else
            fputs("null", stdout);
    }
    fputs("}, \"left_out\": [", stdout);
    if (report->left_out)
        print_string("", report->left_out);
    fputs("], \"faults\": [", stdout);
    for (int i = 0; i < report->fault_count; i++)
        print_string(i ? ",\n  " : "\n  ", report->faults[i]);
    puts("]}");
}
