/* The plugin inside srun: it chooses the master and listens to the nodes. */
#pragma once

#include <slurm/spank.h>

#include "launch/options.h"

void srun_count_component(void);

/* Before the step exists. Only what is put in the environment now reaches every component. */
void srun_prepare(const struct options *options);

/* When the step exists. Does nothing unless prepared. */
void srun_start(spank_t spank);

void srun_finish(void);
