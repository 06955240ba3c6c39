#include "srun_command_line.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

bool command_line_find(char *value, size_t size, const char *prefix, int command_length)
{
    FILE *arguments = fopen("/proc/self/cmdline", "re");
    char *argument = NULL;
    size_t capacity = 0;
    int count = 0;
    bool found = false, value_follows = false;

    *value = '\0';
    if (!arguments)
        return false;
    while (getdelim(&argument, &capacity, '\0', arguments) > 0)
        count++;
    rewind(arguments);
    while (count-- > command_length && getdelim(&argument, &capacity, '\0', arguments) > 0) {
        bool matches = text_starts_with(argument, prefix);
        const char *attached = NULL;

        if (matches && prefix[1] != '-' && argument[2])
            attached = argument + 2;
        else if (matches && strchr(argument, '='))
            attached = strchr(argument, '=') + 1;
        if (attached || value_follows)
            text_copy(value, size, attached ? attached : argument);
        found |= matches;
        value_follows = matches && !attached;
    }
    free(argument);
    fclose(arguments);
    return found;
}

/*
 * Whether SLURM_CPU_BIND was left by an enclosing step rather than set by the user. In a task,
 * Slurm sets it to the three variables below joined together, and a nested srun reads it as an
 * option.
 */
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

const char *command_line_cpu_bind_origin(void)
{
    const char *value = getenv("SLURM_CPU_BIND");
    char type[8];

    /* Only the command line tells --cpu-bind from --hint. In a task they look the same. */
    if (command_line_find(type, sizeof type, "--cpu-b", 0) ||
        command_line_find(type, sizeof type, "--cpu_b", 0))
        return "chosen";
    if (!value)
        return "";
    return was_set_by_slurm(value) ? "inherited" : "chosen";
}
