/*
 * Finds srun's own options, which SPANK does not reveal, by reading /proc/self/cmdline. Runs in
 * srun (local context), as the user.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Gets the value of the last option that starts with the prefix; srun accepts abbreviations. The
 * last command_length arguments are the task's command, and are skipped.
 */
bool command_line_find(char *value, size_t size, const char *prefix, int command_length);

/* Where the step's CPU binding comes from: "chosen" by the user, "inherited", or "". */
const char *command_line_cpu_bind_origin(void);
