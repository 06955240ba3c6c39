/* The output formats of `distspawn plan`. Each function prints a plan on standard output. */
#pragma once

#include "plan_variables.h"

typedef void plan_printer(const struct planned_job *job);

plan_printer plan_print_table, plan_print_json;

/* A picture of the NUMA nodes, with their cores and GPUs coloured by task. */
plan_printer plan_print_svg;
