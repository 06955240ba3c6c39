#include "cpu_bind.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* SPANK cannot read srun's own options, and in a task --hint looks just like --cpu-bind. */
static bool is_on_command_line(void)
{
    FILE *arguments = fopen("/proc/self/cmdline", "re");
    char *argument = NULL;
    size_t size = 0;
    bool found = false;

    if (!arguments)
        return false;
    while (!found && getdelim(&argument, &size, '\0', arguments) > 0)
        found = text_starts_with(argument, "--cpu-b") || text_starts_with(argument, "--cpu_b");
    free(argument);
    fclose(arguments);
    return found;
}

/* Slurm describes a task's binding in four variables, of which srun takes one as input. */
static bool was_set_by_slurm(const char *value)
{
    static const char *const parts[] = {"SLURM_CPU_BIND_VERBOSE", "SLURM_CPU_BIND_TYPE",
                                        "SLURM_CPU_BIND_LIST"};

    for (int i = 0; i < 3; i++) {
        const char *part = getenv(parts[i]);

        value += *value == ',';
        if (!part || !text_starts_with(value, part))
            return false;
        value += strlen(part);
    }
    return !*value;
}

const char *cpu_bind_origin(void)
{
    const char *value = getenv("SLURM_CPU_BIND");

    if (is_on_command_line())
        return "chosen";
    if (!value)
        return "";
    return was_set_by_slurm(value) ? "inherited" : "chosen";
}
