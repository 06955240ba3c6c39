/* Preloaded, it logs each PMIx_Put and PMIx_Get to $PMIX_SPY on its way to the real PMIx. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include <pmix.h>

static void *find_real(const char *name)
{
    return dlsym(dlopen("libpmix.so.2", RTLD_NOW | RTLD_NOLOAD), name);
}

static FILE *open_log(void)
{
    FILE *log = fopen(getenv("PMIX_SPY"), "a");

    if (!log)
        abort();
    fprintf(log, "%s ", getenv("PMIX_RANK"));
    return log;
}

pmix_status_t PMIx_Put(pmix_scope_t scope, const char key[], pmix_value_t *value)
{
    __typeof__(PMIx_Put) *real = find_real("PMIx_Put");
    FILE *log = open_log();

    fputs("put ", log);
    for (size_t i = 0; value->type == PMIX_BYTE_OBJECT && i < value->data.bo.size; i++)
        fprintf(log, "%02x", (unsigned char)value->data.bo.bytes[i]);
    fputs("\n", log);
    fclose(log);
    return real(scope, key, value);
}

pmix_status_t PMIx_Get(const pmix_proc_t *owner, const char key[], const pmix_info_t info[],
                       size_t info_count, pmix_value_t **value)
{
    __typeof__(PMIx_Get) *real = find_real("PMIx_Get");
    FILE *log = open_log();

    fprintf(log, "get %d\n", owner ? (int)owner->rank : -1);
    fclose(log);
    return real(owner, key, info, info_count, value);
}
