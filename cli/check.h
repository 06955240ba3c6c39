/* The results of `distspawn check`, which check.c collects and check_print.c prints. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* The all-reduces that are timed: of host memory, and of GPU memory by NCCL or through the host. */
enum test { TEST_HOST, TEST_NCCL, TEST_STAGED, TEST_COUNT };
enum binding { BINDING_NONE, BINDING_HOLDS, BINDING_BROKEN };

/* What one rank found. It holds no pointers, because it is sent to the other ranks. */
struct rank_result {
    char node[64], gpus[192], cpus[256], numa[64];
    enum binding binding;
    char binding_fault[ERROR_MAX];
    bool shares_gpus; /* some ranks of the job share a GPU, as the word share allows */
    struct {
        double seconds; /* of one round; 0 if it did not run */
        char fault[ERROR_MAX];
    } tests[TEST_COUNT];
};

#define FAULTS_MAX 32

struct report {
    const char *rendezvous;
    int nodes, size;
    const struct rank_result *results; /* by rank; NULL if they could not be gathered */
    double seconds[TEST_COUNT];        /* the slowest rank's; 0 if it did not run, or failed */
    const char *left_out;              /* what was not tried, and why; or NULL */
    int fault_count;                   /* identical messages count once */
    const char *faults[FAULTS_MAX];
};

void check_print_table(const struct report *report);
void check_print_json(const struct report *report);
