#include "topo/machine.h"

#include <errno.h>
#include <hwloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"

#define LATENCY_BITS 16

struct topo_context {
    hwloc_topology_t topology;
    struct hwloc_distances_s *latencies; /* between NUMA nodes; may be NULL */
    bool knows_memory_sizes;
};

static const struct vendor *vendor_of(hwloc_obj_t device)
{
    const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;

    return vendor_of_device(pci->vendor_id, pci->class_id, pci->device_id);
}

/* Level Zero lists a card, and its tiles beneath it. ROCm lists only the partitions. */
static int count_parts(hwloc_obj_t parent, const char *subtype)
{
    int count = 0;

    for (hwloc_obj_t child = parent->io_first_child; child; child = child->next_sibling)
        if (subtype && child->subtype && strcmp(child->subtype, subtype) == 0)
            count += count_parts(child, subtype);
    return MAX(count, 1);
}

static void find_uuid(struct gpu *gpu, hwloc_obj_t device, const struct vendor *vendor)
{
    int part = 0;

    for (hwloc_obj_t child = device->io_first_child; child; child = child->next_sibling) {
        const char *uuid =
            vendor->uuid_info ? hwloc_obj_get_info_by_name(child, vendor->uuid_info) : NULL;

        if (uuid && part++ == gpu->part)
            text_format(gpu->uuid, sizeof gpu->uuid, "%s%s", vendor->uuid_prefix, uuid);
    }
}

static int add_card(struct gpu_list *list, hwloc_obj_t device)
{
    const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;

    for (int part = 0; part < count_parts(device, list->vendor->partition_subtype); part++) {
        if (list->count == GPUS_MAX)
            return error_set(E2BIG, "the topology has more than %d GPUs", GPUS_MAX);

        struct gpu *gpu = &list->gpus[list->count++];
        *gpu = (struct gpu){.part = part};
        text_format(gpu->pci, sizeof gpu->pci, "%04x:%02x:%02x.%x", (unsigned)pci->domain, pci->bus,
                    pci->dev, pci->func);
        find_uuid(gpu, device, list->vendor);
    }
    return 0;
}

static int scan_pci_bus(struct gpu_list *list, hwloc_topology_t topology)
{
    hwloc_obj_t device = NULL;
    int rc = 0;

    while ((device = hwloc_get_next_pcidev(topology, device)))
        if (vendor_of(device) && (!list->vendor || vendor_of(device) < list->vendor))
            list->vendor = vendor_of(device);
    while (rc == 0 && list->vendor && (device = hwloc_get_next_pcidev(topology, device)))
        if (vendor_of(device) == list->vendor)
            rc = add_card(list, device);
    gpu_list_sort_by_pci(list);
    return rc;
}

static unsigned least_latency(const struct topo_context *context, hwloc_const_nodeset_t from,
                              hwloc_const_nodeset_t to)
{
    const struct hwloc_distances_s *table = context->latencies;
    hwloc_uint64_t least = (1U << LATENCY_BITS) - 1;

    for (unsigned i = 0; table && i < table->nbobjs; i++) {
        if (!hwloc_bitmap_isset(from, table->objs[i]->os_index))
            continue;
        for (unsigned j = 0; j < table->nbobjs; j++)
            if (hwloc_bitmap_isset(to, table->objs[j]->os_index))
                least = MIN(least, table->values[i * table->nbobjs + j]);
    }
    return (unsigned)least;
}

/*
 * A sort key for the distance from an object to a CPU; smaller is nearer. It compares first the
 * number of levels up the tree to an ancestor that contains the CPU, and then NUMA latency.
 */
static unsigned distance_key(const struct topo_context *context, hwloc_obj_t from,
                             hwloc_const_nodeset_t from_nodes, hwloc_obj_t pu)
{
    unsigned levels_up = 0;

    for (; from->parent && !hwloc_bitmap_isset(from->cpuset, pu->os_index); from = from->parent)
        levels_up++;
    return levels_up << LATENCY_BITS | least_latency(context, from_nodes, pu->nodeset);
}

static bool is_host_memory(const struct topo_context *context, hwloc_obj_t node)
{
    /* GPU memory has the subtype GPUMemory, or in older XML files is a NUMA node without CPUs. */
    if ((node->subtype && strcmp(node->subtype, "GPUMemory") == 0) ||
        hwloc_bitmap_iszero(node->cpuset) || node->os_index >= IDSET_LIMIT)
        return false;
    return node->attr->numanode.local_memory > 0 || !context->knows_memory_sizes;
}

static int nearest_host_memory(const struct topo_context *context, hwloc_obj_t pu)
{
    hwloc_obj_t node = NULL;
    uint64_t best = UINT64_MAX;

    while ((node = hwloc_get_next_obj_by_type(context->topology, HWLOC_OBJ_NUMANODE, node))) {
        hwloc_obj_t above = pu;
        uint64_t levels_up = 0;

        if (!is_host_memory(context, node))
            continue;
        for (; above->parent && !hwloc_bitmap_intersects(above->cpuset, node->cpuset); levels_up++)
            above = above->parent;
        /* Among equals, plain DRAM comes before HBM, NVM or CXL, and then the lowest number. */
        bool special = node->subtype && strcmp(node->subtype, "DRAM") != 0;
        uint64_t latency = levels_up ? least_latency(context, pu->nodeset, node->nodeset) : 0;
        best =
            MIN(best, levels_up << 48 | latency << 32 | (uint64_t)special << 31 | node->os_index);
    }
    return best == UINT64_MAX ? -1 : (int)(best % IDSET_LIMIT);
}

static hwloc_obj_t pu_at(const struct topo_context *context, int index)
{
    return hwloc_get_obj_by_type(context->topology, HWLOC_OBJ_PU, index);
}

static int describe_cpus(struct machine *machine, const struct topo_context *context)
{
    hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(context->topology);

    for (int i = 0; i < machine->cpu_count; i++) {
        hwloc_obj_t pu = pu_at(context, i);
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(context->topology, HWLOC_OBJ_CORE, pu);
        struct cpu *cpu = &machine->cpus[i];

        if (pu->os_index >= IDSET_LIMIT)
            return error_set(E2BIG, "the topology has CPU numbers above %d", IDSET_LIMIT - 1);
        cpu->id = (int)pu->os_index;
        cpu->core = core ? (int)core->logical_index : machine->cpu_count + i;
        cpu->numa = nearest_host_memory(context, pu);
        if (cpu->numa < 0)
            return error_set(EINVAL, "the topology has no host memory");
        if (hwloc_bitmap_isset(allowed, cpu->id))
            idset_add(&machine->usable, cpu->id);
    }
    return 0;
}

/*
 * The NUMA nodes local to a GPU. If the GPU's node has no CPUs, hwloc attaches the GPU to the root
 * of the tree, so the node is read from sysfs instead.
 */
static hwloc_const_nodeset_t gpu_numa_nodes(const struct topo_context *context,
                                            const struct gpu *gpu, hwloc_obj_t ancestor)
{
    hwloc_obj_t node = NULL;
    char text[16];
    int id;

    if (!ancestor->parent && hwloc_topology_is_thissystem(context->topology) &&
        text_read_file(text, sizeof text, "/sys/bus/pci/devices/%s/numa_node", gpu->pci) &&
        text_to_int(text_trim(text), 0, INT_MAX, &id))
        node = hwloc_get_numanode_obj_by_os_index(context->topology, id);
    return node ? node->nodeset : ancestor->nodeset;
}

static void locate_gpu(struct machine *machine, const struct topo_context *context, int index)
{
    struct gpu *gpu = &machine->gpus.gpus[index];
    hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(context->topology, gpu->pci);
    unsigned keys[IDSET_LIMIT], floor = 0;

    if (!device)
        return;
    machine->located[index] = true;
    gpu->model = device->attr->pcidev.device_id;

    hwloc_obj_t ancestor = hwloc_get_non_io_ancestor_obj(context->topology, device);
    hwloc_const_nodeset_t nodes = gpu_numa_nodes(context, gpu, ancestor);
    for (int i = 0; i < machine->cpu_count; i++)
        keys[i] = distance_key(context, ancestor, nodes, pu_at(context, i));

    /* Turn the keys into distances: the smallest key becomes 0, the next 1, and so on. */
    for (int distance = 0, left = machine->cpu_count; left > 0; distance++) {
        unsigned least = UINT_MAX;

        for (int i = 0; i < machine->cpu_count; i++)
            if (keys[i] >= floor)
                least = MIN(least, keys[i]);
        for (int i = 0; i < machine->cpu_count; i++) {
            if (keys[i] == least) {
                machine->cpus[i].distance[index] = MIN(distance, UINT8_MAX);
                left--;
            }
        }
        floor = least + 1;
    }
}

static int describe(struct machine *machine, const struct topo_context *context,
                    const struct gpu_list *driver)
{
    int rc = describe_cpus(machine, context);

    machine->gpus_from_driver = driver && driver->count > 0;
    if (machine->gpus_from_driver)
        machine->gpus = *driver;
    else if (rc == 0)
        rc = scan_pci_bus(&machine->gpus, context->topology);
    for (int i = 0; rc == 0 && i < machine->gpus.count; i++)
        locate_gpu(machine, context, i);
    return rc;
}

int machine_describe(struct machine **out, hwloc_topology_t topology, const struct gpu_list *driver)
{
    struct topo_context context = {topology, NULL, hwloc_get_root_obj(topology)->total_memory > 0};
    int cpu_count = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU);

    if (cpu_count < 1 || cpu_count > IDSET_LIMIT)
        return error_set(E2BIG, "the topology has %d CPUs; it must have 1 to %d", cpu_count,
                         IDSET_LIMIT);

    struct machine *machine = calloc(1, sizeof *machine + cpu_count * sizeof *machine->cpus);
    if (!machine)
        return error_no_memory();
    machine->cpu_count = cpu_count;
    hwloc_distances_get_by_type(topology, HWLOC_OBJ_NUMANODE, &(unsigned){1}, &context.latencies,
                                HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);

    int rc = describe(machine, &context, driver);
    if (context.latencies)
        hwloc_distances_release(topology, context.latencies);
    if (rc < 0)
        free(machine);
    else
        *out = machine;
    return rc;
}

int machine_count_cores(const struct machine *machine, const struct idset *cpus)
{
    int count = 0, last = -1;

    for (int i = 0; i < machine->cpu_count; i++) {
        if (idset_has(cpus, machine->cpus[i].id) && machine->cpus[i].core != last) {
            last = machine->cpus[i].core;
            count++;
        }
    }
    return count;
}
