#pragma once

#include "launch/local.h"

/* A picture of the NUMA nodes, with their cores and GPUs coloured by task. */
void plan_print_svg(const struct local_plan *local, const struct options *options);
