/*
 * Signals all descendants of this process, found by walking /proc. The caller should be a
 * subreaper, so that orphans remain its descendants.
 */
#pragma once

void descendants_signal(int signal);

/* Kills and reaps them all. Gives up on any that is still alive after ten seconds. */
void descendants_kill(void);
