#include "plan_print.h"

#include <string.h>

#include "base/macros.h"
#include "base/text.h"

static const char *pci_of(const struct local_plan *local, int gpu)
{
    return gpu == GPU_UNKNOWN ? NULL : local->machine->gpus.gpus[gpu].pci;
}

void plan_print_json(const struct local_plan *local, const struct options *options)
{
    fputs("{\"tasks\": [", stdout);
    for (int id = 0; id < local->task_count; id++) {
        const struct placement *task = &local->plan.tasks[id];

        printf("%s\n  {\"local_id\": %d, \"gpus\": [", id ? "," : "", id);
        for (int i = 0; i < task->gpu_count; i++) {
            const char *pci = pci_of(local, task->gpus[i]), *quote = pci ? "\"" : "";

            printf("%s{\"ordinal\": %d, \"pci\": %s%s%s}", i ? ", " : "",
                   placement_ordinal(task, options, i), quote, pci ? pci : "null", quote);
        }
        printf("], \"cpus\": \"%s\", \"numa\": \"%s\"}", IDSET_TEXT(&task->cpus),
               IDSET_TEXT(&task->numa));
    }
    puts("\n]}");
}

static int count_near_cores(const struct machine *machine, const struct placement *task)
{
    struct idset near = {0};

    for (const struct cpu *cpu = machine->cpus; cpu < machine->cpus + machine->cpu_count; cpu++)
        if (idset_has(&task->cpus, cpu->id) && placement_distance(task, cpu) == 0)
            idset_add(&near, cpu->id);
    return machine_count_cores(machine, &near);
}

void plan_print_table(const struct local_plan *local, const struct options *options)
{
    int width = (int)strlen("NUMA");

    for (int id = 0; id < local->task_count; id++)
        width = MAX(width, (int)strlen(IDSET_TEXT(&local->plan.tasks[id].numa)));
    printf("TASK  GPU  PCI           CORES  NEAR  %-*s  CPUS\n", width, "NUMA");
    for (int id = 0; id < local->task_count; id++) {
        const struct placement *task = &local->plan.tasks[id];
        const char *pci = task->gpu_count ? pci_of(local, task->gpus[0]) : "-";
        char ordinal[16] = "-", near[16] = "-";

        if (task->gpu_count)
            text_format(ordinal, sizeof ordinal, "%d", placement_ordinal(task, options, 0));
        if (task->gpu_count && pci)
            text_format(near, sizeof near, "%d", count_near_cores(local->machine, task));
        printf("%4d  %3s  %-12s  %5d  %4s  %-*s  %s\n", id, ordinal, pci ? pci : "unknown",
               task->core_count, near, width, IDSET_TEXT(&task->numa), IDSET_TEXT(&task->cpus));
        for (int i = 1; i < task->gpu_count; i++) {
            pci = pci_of(local, task->gpus[i]);
            printf("      %3d  %s\n", placement_ordinal(task, options, i), pci ? pci : "unknown");
        }
    }
}
