/* What the planner needs to know of a machine, drawn from an hwloc topology. */
#pragma once

#include "base/idset.h"
#include "topo/driver.h"

struct hwloc_topology;

struct cpu {
    int id;   /* the kernel's number for this hardware thread */
    int core; /* shared by its sibling threads */
    int numa; /* the nearest node that is host memory */
    /* To each GPU: 0 is near, 1 the next nearest, and so on. */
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
 * The GPUs are the driver's, or where that is NULL or has none, those on the topology's PCI bus.
 * Free the result with free().
 */
int machine_describe(struct machine **out, struct hwloc_topology *topology,
                     const struct gpu_list *driver);

/* This machine. A NULL driver means that GPUs do not matter, and spares the slow PCI scan. */
int machine_discover(struct machine **out, const struct gpu_list *driver);

/* The machine in an hwloc XML file. */
int machine_load(struct machine **out, const char *path, const struct gpu_list *driver);

/* The cores of which some thread is in the set. */
int machine_count_cores(const struct machine *machine, const struct idset *cpus);
