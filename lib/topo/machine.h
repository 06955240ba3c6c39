/*
 * What the planner needs to know about a machine: its CPUs, its GPUs, and how far each CPU is from
 * each GPU. This is extracted from an hwloc topology, so that the planner needs no hwloc calls.
 */
#pragma once

#include "base/idset.h"
#include "topo/driver.h"

struct hwloc_topology;

struct cpu {
    int id;   /* the kernel's number for this hardware thread */
    int core; /* shared by its sibling threads */
    int numa; /* the nearest NUMA node that is host memory */
    /* For each GPU: 0 if this is one of its nearest CPUs, 1 for the next nearest, and so on. */
    uint8_t distance[GPUS_MAX];
};

struct machine {
    struct gpu_list gpus;
    bool gpus_from_driver;
    bool located[GPUS_MAX]; /* false for a driver's GPU that the topology lacks */
    struct idset usable;    /* the CPUs that the topology marks as allowed */
    int cpu_count;
    struct cpu cpus[]; /* in topology order, so that neighbours share caches */
};

/*
 * Builds a machine from a topology. The GPUs come from the driver's list, or from the topology's
 * PCI bus if that list is NULL or empty. Free the result with free().
 */
int machine_describe(struct machine **out, struct hwloc_topology *topology,
                     const struct gpu_list *driver);

/* Describes this machine. Pass a NULL driver if GPUs do not matter, to skip the slow PCI scan. */
int machine_discover(struct machine **out, const struct gpu_list *driver);

/* Describes the machine in an hwloc XML file. */
int machine_load(struct machine **out, const char *path, const struct gpu_list *driver);

/* Counts the cores that have at least one hardware thread in the set. */
int machine_count_cores(const struct machine *machine, const struct idset *cpus);
