#include "topo/vendor.h"

#include <stddef.h>
#include <string.h>

enum { VGA = 0x0300, THREE_D = 0x0302, DISPLAY = 0x0380, ACCELERATOR = 0x1200 };

const struct vendor vendors[VENDOR_COUNT] = {
    [VENDOR_NVIDIA] =
        {
            .pci_id = 0x10de,
            .classes = {VGA, THREE_D}, /* an NVSwitch is of the bridge class */
            .models = {{0, 0xffff}},
            .list = CUDA_LIST,
            .pci_order = {"CUDA_DEVICE_ORDER", "PCI_BUS_ID"},
            .uuid_info = "NVIDIAUUID",
            .uuid_prefix = "",
            .modules = {"nvidia"},
            .runs_cuda = true,
        },
    [VENDOR_AMD] =
        {
            .pci_id = 0x1002,
            .classes = {VGA, THREE_D, DISPLAY, ACCELERATOR},
            /* Between these are the Rage and ES1000 chips that drive servers' consoles. */
            .models = {{0, 0x2fff}, {0x6000, 0xffff}},
            .list = "ROCR_VISIBLE_DEVICES",
            .inner_lists = {"HIP_VISIBLE_DEVICES", CUDA_LIST, "GPU_DEVICE_ORDINAL"},
            .partition_subtype = "RSMI",
            .uuid_info = "AMDUUID",
            .uuid_prefix = "GPU-",
            .modules = {"amdgpu"},
        },
    [VENDOR_INTEL] =
        {
            .pci_id = 0x8086,
            .classes = {VGA, THREE_D, DISPLAY},
            /* Max, DG1, Flex with Arc A, and Arc B. All others are graphics inside a CPU. */
            .models = {{0x0b60, 0x0bdf}, {0x4905, 0x4909}, {0x5690, 0x56ff}, {0xe200, 0xe2ff}},
            .list = "ZE_AFFINITY_MASK",
            .pci_order = {"ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1"},
            .partition_subtype = "LevelZero",
            .modules = {"xe", "i915"},
        },
};

const struct vendor *vendor_of_device(unsigned pci_id, unsigned class, unsigned model)
{
    FOR_EACH_VENDOR(vendor) {
        bool has_class = false, has_model = false;

        for (int i = 0; vendor->classes[i]; i++)
            has_class |= vendor->classes[i] == class;
        for (int i = 0; vendor->models[i].last; i++)
            has_model |= vendor->models[i].first <= model && model <= vendor->models[i].last;
        if (vendor->pci_id == pci_id && has_class && has_model)
            return vendor;
    }
    return NULL;
}

bool vendor_nests(const struct vendor *vendor, const char *variable)
{
    for (int i = 0; vendor->inner_lists[i]; i++)
        if (strcmp(vendor->inner_lists[i], variable) == 0)
            return true;
    return false;
}

const char *vendor_list_variable(int index)
{
    FOR_EACH_VENDOR(vendor) {
        if (index-- == 0)
            return vendor->list;
        for (int i = 0; vendor->inner_lists[i]; i++)
            if (index-- == 0)
                return vendor->inner_lists[i];
    }
    return NULL;
}
