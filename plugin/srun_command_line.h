/* What the user told srun itself, which SPANK does not reveal. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * The value of the last option that starts with the prefix, as srun takes abbreviations. So many
 * arguments at the end are left out, being the task's command.
 */
bool command_line_find(char *value, size_t size, const char *prefix, int command_length);

/* Where the step's CPU binding comes from: "chosen" by the user, "inherited", or "". */
const char *command_line_cpu_bind_origin(void);
