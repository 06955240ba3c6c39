/*
 * One interface for getting and setting environment variables, so that the same code works on this
 * process's environment and on the one that Slurm keeps for a task.
 */
#pragma once

struct env {
    const char *(*get)(const struct env *env, const char *name);            /* NULL if unset */
    int (*set)(const struct env *env, const char *name, const char *value); /* NULL unsets */
    void *context;
};

extern const struct env process_env;

/*
 * The value of a variable in a NULL-terminated array of "NAME=value", or NULL. Any "=value" that
 * follows the name is ignored.
 */
const char *env_find(char *const *entries, const char *name);

/*
 * Some libraries take their settings only from the environment. This adds "NAME=value" defaults
 * until env_restore, by swapping in another array: unlike setenv, that cannot crash a thread
 * that is in getenv.
 */
struct env_swap {
    char **original, **replacement;
};
int env_add_defaults(struct env_swap *swap, const char *const defaults[], int count);
void env_restore(struct env_swap *swap);
