/*
 * Loads an hwloc topology, by discovering this machine or by reading an XML file, and passes it to
 * machine_describe.
 */
#include "topo/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <hwloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/env.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"

#define XML_MAX (16 * MIB)

static void configure_discovery(hwloc_topology_t topology, bool with_pci)
{
    /* The x86 backend would move this thread to every CPU in turn. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_L3CACHE, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (with_pci)
        hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
}

/* Discovers this machine if xml is NULL. */
static int load(struct machine **out, const char *xml, const struct gpu_list *driver)
{
    /* hwloc's plugins are slow to load, and some would bring CUDA or NVML into slurmstepd. */
    static const char *const settings[] = {"HWLOC_PLUGINS_PATH=", "HWLOC_HIDE_ERRORS=2"};
    struct env_swap swap;
    hwloc_topology_t topology;
    int rc = env_add_defaults(&swap, settings, LENGTH(settings));

    if (rc < 0)
        return rc;
    if (hwloc_topology_init(&topology) < 0) {
        env_restore(&swap);
        return error_no_memory();
    }
    /* What is near a GPU does not depend on which cores we were given. */
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    if (xml) {
        hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL);
        rc = hwloc_topology_set_xmlbuffer(topology, xml, (int)strlen(xml) + 1);
    } else {
        configure_discovery(topology, driver != NULL);
    }
    if (rc == 0 && hwloc_topology_load(topology) == 0)
        rc = machine_describe(out, topology, driver);
    else if (xml)
        rc = error_set(EINVAL, "it is not whole XML of a version that this hwloc reads; write it "
                               "again with lstopo --whole-io FILE.xml");
    else
        rc = error_errno("hwloc cannot discover this machine");
    hwloc_topology_destroy(topology);
    env_restore(&swap);
    return rc;
}

int machine_discover(struct machine **out, const struct gpu_list *driver)
{
    return load(out, NULL, driver);
}

/*
 * Removes the byte-order mark, carriage returns and comments that editors add, because hwloc's
 * built-in parser rejects them.
 */
static char *tidy_xml(char *xml)
{
    char *to = xml;

    for (const char *from = xml; *from; from++) {
        if (text_starts_with(from, "<!--")) {
            if (!(from = strstr(from, "-->")))
                break;
            from += 2;
        } else if (*from != '\r' && !(*from == '\n' && to > xml && to[-1] == '\n')) {
            *to++ = *from;
        }
    }
    *to = '\0';
    return text_trim(text_starts_with(xml, "\xef\xbb\xbf") ? xml + 3 : xml);
}

static int load_open_file(struct machine **out, int fd, const struct gpu_list *driver)
{
    struct stat status;

    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return error_set(EINVAL, "it is not a regular file");
    if ((size_t)status.st_size > XML_MAX)
        return error_set(EFBIG, "it is larger than %zu MiB", XML_MAX / MIB);

    char *xml = calloc(1, status.st_size + 1);
    int rc;
    if (!xml)
        return error_no_memory();
    if (read(fd, xml, status.st_size) < 0)
        rc = error_errno("cannot read it");
    else if (!strstr(xml, "</topology>")) /* hwloc does not notice every truncation */
        rc = error_set(EINVAL, "it is cut short, or is not hwloc XML in UTF-8; write it again with "
                               "lstopo --whole-io FILE.xml");
    else
        rc = load(out, tidy_xml(xml), driver);
    free(xml);
    return rc;
}

int machine_load(struct machine **out, const char *path, const struct gpu_list *driver)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC); /* a FIFO must not block us */

    if (fd < 0)
        return error_errno("cannot open topology %s", path);

    int rc = load_open_file(out, fd, driver);
    close(fd);
    return rc < 0 ? error_set(-rc, "cannot use topology %s: %s", path, error_text()) : 0;
}
