/* What libdistspawn exports for libdistspawn-nccl alone. The two are installed together. */
#pragma once

#include "distspawn.h"

/* Sets this thread's last error, and returns -code. */
int distspawn_private_error(int code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* A broadcast from the scope's rank 0 that goes through PMIx where the whole job uses that. */
int distspawn_private_share(distspawn_t *ds, enum distspawn_scope scope, void *buffer,
                            size_t bytes);
