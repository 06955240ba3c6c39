/* Parses the options of distspawn run, which distspawn_spawn takes too. */
#pragma once

#include "launch/options.h"

#define NODES_MAX 16384

struct arguments {
    struct options words;
    int workers;      /* on this node; 0 means one per GPU */
    const char *gpus; /* points into argv; may be NULL */
    int node_count;   /* 0 if not given */
    int node_rank;    /* -1 if not given */
    struct endpoint master;
    int timeout; /* seconds */
    bool help;
};

/*
 * Returns the index of the first operand. It avoids getopt, whose global state belongs to the
 * calling program.
 */
int arguments_parse(struct arguments *arguments, int argc, char *const argv[]);
