/* The output formats of `distspawn plan`. Each function prints a plan on standard output. */
#pragma once

#include "launch/local_plan.h"

typedef void plan_printer(const struct local_plan *local, const struct options *options);

plan_printer plan_print_table, plan_print_json;

/* A picture of the NUMA nodes, with their cores and GPUs coloured by task. */
plan_printer plan_print_svg;
