/*
 * `distspawn plan`: runs the planner for this machine or for a topology file, and prints the
 * placement of each task. It starts nothing.
 */
#include <stdlib.h>

#include "base/text.h"
#include "cli.h"
#include "plan_print.h"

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

struct command {
    struct local_request request;
    struct options options;
    struct idset cpus;
    plan_printer *print;
};

static void choose_printer(struct command *command, plan_printer *print)
{
    if (command->print != plan_print_table && command->print != print)
        cli_usage_error("choose one of --json and --svg");
    command->print = print;
}

static void apply_option(struct command *command, int option, const char *value)
{
    struct local_request *request = &command->request;
    struct options *options = &command->options;

    switch (option) {
    case 'n':
        request->task_count = cli_number("-n", value, 1, LOCAL_TASKS_MAX);
        break;
    case 'o':
        cli_add_words(options, value);
        break;
    case TOPOLOGY:
        if (!*value || !text_copy(options->topology, sizeof options->topology, value))
            cli_usage_error("--topology takes the path of an hwloc XML file");
        break;
    case CPUS:
        if (!idset_parse(&command->cpus, value) || idset_count(&command->cpus) == 0)
            cli_usage_error("--cpus takes a list such as 0-7,64-71, not '%s'", value);
        request->cpus = &command->cpus;
        break;
    case GPUS:
        request->gpus = cli_gpu_list(value);
        break;
    case GPUS_PER_TASK:
        request->gpus_per_task = cli_number("--gpus-per-task", value, 1, GPUS_MAX);
        break;
    default:
        choose_printer(command, option == JSON ? plan_print_json : plan_print_svg);
    }
}

int plan_main(int argc, char **argv)
{
    struct command command = {.request.options = &command.options, .print = plan_print_table};
    struct local_plan local;

    for (int option; (option = cli_next_option(argc, argv, "n:o:", names, usage)) != -1;)
        apply_option(&command, option, optarg);
    if (optind < argc)
        cli_usage_error("unexpected argument '%s'", argv[optind]);
    command.request.replay = *command.options.topology;

    int status = local_plan_make(&local, &command.request) < 0 ? cli_report() : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS) {
        if (*local.plan.warning)
            fprintf(stderr, "distspawn: %s\n", local.plan.warning);
        command.print(&local, &command.options);
    }
    local_plan_clear(&local);
    return status;
}
