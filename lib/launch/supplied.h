/*
 * Defaults that suit only one task's place. A launcher that the task starts would inherit them and
 * take them for the user's choice, so they are recorded in a variable, and can be withdrawn.
 */
#pragma once

#include "base/env.h"

#define SUPPLIED_RECORD "DISTSPAWN_SUPPLIED"

/* Does nothing if the variable has a value. */
int supplied_set(const struct env *env, const char *name, const char *value);

/* Unsets the variable if it still has the value that was supplied. */
int supplied_withdraw(const struct env *env, const char *name);
