/* The option in srun, sbatch and salloc. A bad word ends the command before anything is queued. */
#pragma once

#include "launch/options.h"

/* Withdraws what we supplied to an enclosing step, before Slurm takes it for an option. */
void submit_start(void);

void submit_add_words(const char *argument);

/* Adds the site's words, and leaves the user's in the environment. */
const struct options *submit_merge_words(int count, char *const site_words[]);
