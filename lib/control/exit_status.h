/* Describes a rank's exit in the same words for the plugin and for distspawn run. */
#pragma once

#include <sys/wait.h>

#include "base/error.h"
#include "base/text.h"

/* Says how a rank ended, given its wait status, and returns the exit code that a shell would. */
static inline int exit_describe(char text[ERROR_MAX], int rank, const char *node, int status)
{
    bool killed = WIFSIGNALED(status);

    text_format(text, ERROR_MAX, "rank %d on %.64s %s %d", rank, node,
                killed ? "was killed by signal" : "exited with status",
                killed ? WTERMSIG(status) : WEXITSTATUS(status));
    return killed ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
