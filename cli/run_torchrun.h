/* Gives torchrun's options their meaning. Mistakes exit with a usage error. */
#pragma once

#include "run_options.h"

/* Call this before our own options are applied. */
void run_torchrun_apply(struct arguments *arguments, struct run_line *line);

/* Call this after them. True if it has made a temporary folder, and put that in logs=. */
bool run_torchrun_finish(struct arguments *arguments, const struct run_line *line);
