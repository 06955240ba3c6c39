/*
 * The descendants of this process, found by walking /proc. The caller should be a subreaper, so
 * that orphans remain its descendants.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* Appends their pids, as pid_t. False if there is no /proc. */
bool descendants_list(struct buffer *pids, bool only_children);

bool descendants_signal(int signal);

/* Kills and reaps them all. Gives up on any that is still alive after ten seconds. */
void descendants_kill(void);

/* How many bytes they have read and written, or -1 if the kernel does not say. */
long long descendants_count_io(void);
