#include "topo/driver.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/text.h"

#define REPORT_MAX 4096

/* Copies the first word after a label that starts a line. */
static bool find_field(char *value, size_t size, const char *report, const char *label)
{
    const char *line = report;

    while (!text_starts_with(line, label)) {
        if (!(line = strchr(line, '\n')))
            return false;
        line++;
    }
    line += strlen(label);
    line += strspn(line, " \t");
    return text_format(value, size, "%.*s", (int)strcspn(line, " \t\n"), line);
}

static unsigned long long find_number(const char *report, const char *label)
{
    char value[32];

    return find_field(value, sizeof value, report, label) ? strtoull(value, NULL, 10) : 0;
}

static void add_nvidia(struct gpu_list *list, const char *directory)
{
    struct gpu gpu = {0};
    char report[REPORT_MAX], field[16];

    if (!text_read_file(report, sizeof report, "%s/information", directory))
        return;
    if (find_field(field, sizeof field, report, "GPU Excluded:") && strcmp(field, "Yes") == 0)
        return;
    text_copy(gpu.pci, sizeof gpu.pci, strrchr(directory, '/') + 1);
    find_field(gpu.uuid, sizeof gpu.uuid, report, "GPU UUID:");
    /* Device minor numbers follow neither PCI order nor Slurm's, so they must be read. */
    if (find_field(field, sizeof field, report, "Device Minor:"))
        text_format(gpu.device, sizeof gpu.device, "/dev/nvidia%s", field);
    list->gpus[list->count++] = gpu;
}

static void add_each(struct gpu_list *list, const char *pattern,
                     void (*add)(struct gpu_list *list, const char *directory))
{
    glob_t found;

    if (glob(pattern, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc && list->count < GPUS_MAX; i++)
        add(list, found.gl_pathv[i]);
    globfree(&found);
    gpu_list_sort_by_pci(list);
}

static void list_nvidia(struct gpu_list *list)
{
    add_each(list, "/proc/driver/nvidia/gpus/*", add_nvidia);
}

/* ROCm numbers GPUs in the order of the compute driver's nodes, which need not be PCI order. */
static void list_amd(struct gpu_list *list)
{
    char report[REPORT_MAX];

    for (int node = 0; list->count < GPUS_MAX; node++) {
        if (!text_read_file(report, sizeof report,
                            "/sys/class/kfd/kfd/topology/nodes/%d/properties", node))
            return;
        /* A CPU has no SIMD units. A GPU that our cgroup denies reads as empty. */
        if (find_number(report, "simd_count ") == 0)
            continue;

        struct gpu *gpu = &list->gpus[list->count++];
        unsigned long long location = find_number(report, "location_id ");

        *gpu = (struct gpu){0};
        /* A GPU's partitions have function numbers that are not on the PCI bus, so use 0. */
        text_format(gpu->pci, sizeof gpu->pci, "%04llx:%02llx:%02llx.0",
                    find_number(report, "domain "), (location >> 8) & 0xff, (location >> 3) & 0x1f);
        text_format(gpu->uuid, sizeof gpu->uuid, "GPU-%016llx", find_number(report, "unique_id "));
        text_format(gpu->device, sizeof gpu->device, "/dev/dri/renderD%llu",
                    find_number(report, "drm_render_minor "));
    }
}

static unsigned read_hex(const char *card, const char *name)
{
    char text[16];

    return text_read_file(text, sizeof text, "%s/%s", card, name) ? strtoul(text, NULL, 16) : 0;
}

/* The xe driver has a folder for each tile. In i915's, only Max has a GT for each and no others. */
static int count_tiles(const char *card)
{
    char pattern[PATH_MAX];
    glob_t found = {0};

    text_format(pattern, sizeof pattern, "%s/{tile[0-9],drm/card*/gt/gt[0-9]}", card);
    glob(pattern, GLOB_BRACE, NULL, &found);

    int count = (int)found.gl_pathc;
    globfree(&found);
    return MAX(count, 1);
}

static void add_intel(struct gpu_list *list, const char *render_node)
{
    char link[PATH_MAX], card[PATH_MAX];
    struct gpu gpu = {0};

    text_format(link, sizeof link, "%s/device", render_node);
    if (!realpath(link, card) ||
        vendor_of_device(read_hex(card, "vendor"), read_hex(card, "class") >> 8,
                         read_hex(card, "device")) != &vendors[VENDOR_INTEL])
        return;
    text_copy(gpu.pci, sizeof gpu.pci, basename(card));
    text_format(gpu.device, sizeof gpu.device, "/dev/dri/%s", basename(render_node));
    for (int tiles = count_tiles(card); gpu.part < tiles && list->count < GPUS_MAX; gpu.part++)
        list->gpus[list->count++] = gpu;
}

static void list_intel(struct gpu_list *list)
{
    add_each(list, "/sys/class/drm/renderD*", add_intel);
}

void driver_list_gpus(struct gpu_list *list)
{
    static void (*const listers[VENDOR_COUNT])(struct gpu_list *) = {
        [VENDOR_NVIDIA] = list_nvidia, [VENDOR_AMD] = list_amd, [VENDOR_INTEL] = list_intel};

    list->count = 0;
    for (int i = 0; i < VENDOR_COUNT && list->count == 0; i++) {
        listers[i](list);
        list->vendor = list->count > 0 ? &vendors[i] : NULL;
    }
}

/* access() asks the device cgroup without opening the device, which would wake the GPU. */
static bool check_file(const char *path, struct gpu_access *result)
{
    bool allowed = access(path, R_OK | W_OK) == 0;

    result->allowed_files += allowed;
    result->denied_files += !allowed;
    return allowed;
}

void driver_check_access(const struct gpu_list *list, struct gpu_access *result)
{
    glob_t found;

    *result = (struct gpu_access){0};
    for (int i = 0; i < list->count; i++)
        if (!check_file(list->gpus[i].device, result))
            result->denied |= UINT64_C(1) << i;
    /* CUDA creates the device files on its first run, so their absence is not a denial. */
    if (list->count > 0 && result->allowed_files == 0 && errno == ENOENT)
        *result = (struct gpu_access){0};
    if (list->count > 0 || glob("/dev/nvidia[0-9]*", 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        check_file(found.gl_pathv[i], result);
    globfree(&found);
}

static int compare_pci(const void *a, const void *b)
{
    const struct gpu *left = a, *right = b;
    int order = (int)strlen(left->pci) - (int)strlen(right->pci); /* a domain may have 5 digits */

    if (order == 0)
        order = strcmp(left->pci, right->pci);
    return order ? order : left->part - right->part;
}

void gpu_list_sort_by_pci(struct gpu_list *list)
{
    qsort(list->gpus, list->count, sizeof *list->gpus, compare_pci);
}
