/* Binding the calling thread to CPUs and memory, and asking the kernel whether that holds. */
#pragma once

#include "base/idset.h"
#include "launch/options.h"

int bind_current_cpus(struct idset *cpus);

/* Applies as much as it can, then reads it back. */
int bind_apply(const struct idset *cpus, const struct idset *numa, enum mem_policy mem);

int bind_verify(const struct idset *cpus, const struct idset *numa, enum mem_policy mem);

/* Verifies what DISTSPAWN_CPUS, DISTSPAWN_NUMA and DISTSPAWN_MEM describe. */
int bind_verify_exported(void);
