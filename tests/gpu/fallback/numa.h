/* For tests/gpu/run, which must not need libnuma: a machine on which it finds no NUMA. */
#pragma once

#define numa_available() (-1)
#define numa_node_of_cpu(cpu) 0
