/*
 * Tells whether a site or a user has chosen one of UCX's settings. Our defaults reach UCX as
 * variables, which would beat its ucx.conf files, so those are looked at first.
 */
#pragma once

#include <stdbool.h>

#include "base/env.h"

/* Any "=value" after the name is ignored. `library` is the path of a loaded UCX, or NULL. */
bool ucx_conf_is_chosen(const char *name, const struct env *env, const char *library);
