/* distspawn plan */
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/text.h"
#include "cli.h"
#include "plan_svg.h"

static const char usage[] =
    "Usage: distspawn plan [OPTION]...\n"
    "Show the GPUs, CPUs and NUMA nodes that each task of one node would get.\n\n"
    "  --topology FILE    plan for this hwloc XML, not for this machine\n"
    "  -n N               tasks (default: one for each GPU, or 1)\n"
    "  --cpus LIST        the allowed CPUs, such as 0-7,64-71 (default: all)\n"
    "  --gpus LIST        the visible GPUs, such as 0,2 (default: all)\n"
    "  --gpus-per-task N  as for srun\n"
    "  -o WORDS           as for srun --distspawn; -o help lists them\n"
    "  --json, --svg      print JSON, or a picture, in place of the table\n";

typedef void printer(const struct local_plan *local, const struct options *options);

static const char *pci_of(const struct local_plan *local, int gpu)
{
    return gpu == GPU_UNKNOWN ? NULL : local->machine->gpus.gpus[gpu].pci;
}

static void print_json(const struct local_plan *local, const struct options *options)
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

static void print_table(const struct local_plan *local, const struct options *options)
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

static printer *parse_arguments(int argc, char **argv, struct local_request *request,
                                struct options *options, struct idset *cpus)
{
    enum { TOPOLOGY = 256, CPUS, GPUS, GPUS_PER_TASK, JSON, SVG };
    static const struct option names[] = {
        {"topology", required_argument, NULL, TOPOLOGY},
        {"cpus", required_argument, NULL, CPUS},
        {"gpus", required_argument, NULL, GPUS},
        {"gpus-per-task", required_argument, NULL, GPUS_PER_TASK},
        {"json", no_argument, NULL, JSON},
        {"svg", no_argument, NULL, SVG},
        {0},
    };
    printer *print = print_table;

    for (int option; (option = cli_next_option(argc, argv, "n:o:", names, usage)) != -1;) {
        printer *chosen = option == JSON ? print_json : plan_print_svg;

        switch (option) {
        case 'n':
            request->task_count = cli_number("-n", optarg, 1, LOCAL_TASKS_MAX);
            break;
        case 'o':
            cli_add_words(options, optarg);
            break;
        case TOPOLOGY:
            if (!*optarg || !text_copy(options->topology, sizeof options->topology, optarg))
                cli_usage_error("--topology takes the path of an hwloc XML file");
            break;
        case CPUS:
            if (!idset_parse(cpus, optarg) || idset_count(cpus) == 0)
                cli_usage_error("--cpus takes a list such as 0-7,64-71, not '%s'", optarg);
            request->cpus = cpus;
            break;
        case GPUS:
            request->gpus = cli_gpu_list(optarg);
            break;
        case GPUS_PER_TASK:
            request->gpus_per_task = cli_number("--gpus-per-task", optarg, 1, GPUS_MAX);
            break;
        default:
            if (print != print_table && print != chosen)
                cli_usage_error("choose one of --json and --svg");
            print = chosen;
        }
    }
    if (optind < argc)
        cli_usage_error("unexpected argument '%s'", argv[optind]);
    return print;
}

int plan_main(int argc, char **argv)
{
    struct options options = {0};
    struct local_request request = {.options = &options};
    struct local_plan local;
    struct idset cpus;
    printer *print = parse_arguments(argc, argv, &request, &options, &cpus);

    request.replay = *options.topology;

    int status = local_plan_make(&local, &request) < 0 ? cli_report() : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS) {
        if (*local.plan.warning)
            fprintf(stderr, "distspawn: %s\n", local.plan.warning);
        print(&local, &options);
    }
    local_plan_clear(&local);
    return status;
}
