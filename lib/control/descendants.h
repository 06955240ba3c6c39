/* A process's descendants, which a subreaper keeps even when their parents die. */
#pragma once

void descendants_signal(int signal);

/* Kills and reaps them all. One that will not die within a few seconds is left. */
void descendants_kill(void);
