/* What distspawn check has found, for its two printers. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum trial { TRIAL_HOST, TRIAL_NCCL, TRIAL_STAGED, TRIALS };
enum binding { BINDING_NONE, BINDING_HOLDS, BINDING_BROKEN };

/* One rank's. */
struct finding {
    char node[64], gpus[192], cpus[256], numa[64];
    enum binding binding;
    char binding_fault[ERROR_MAX];
    bool shares_gpus; /* some ranks of the job do, under the word share */
    struct {
        double seconds; /* of one round; 0 if it did not run */
        char fault[ERROR_MAX];
    } trials[TRIALS];
};

#define FAULTS_MAX 32

struct report {
    const char *rendezvous;
    int nodes, size;
    const struct finding *findings; /* by rank; NULL if they could not be gathered */
    double seconds[TRIALS];         /* the slowest rank's; 0 if it did not run, or failed */
    const char *left_out;           /* what was not tried, and why; or NULL */
    int fault_count;                /* of distinct ones */
    const char *faults[FAULTS_MAX];
};

void check_print_table(const struct report *report);
void check_print_json(const struct report *report);
