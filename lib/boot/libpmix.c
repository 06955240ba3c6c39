#include "boot/libpmix.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>

#include "base/error.h"

/* PMIx has had this name since version 2. */
#define LIBRARY "libpmix.so.2"

struct libpmix pmix;

/* As with linking, a definition in the program or in a preloaded tracer comes first. */
static void *find(void *library, const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);

    return function ? function : dlsym(library, name);
}

/* It is never unloaded, since the program's MPI may share it. */
static int load(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);

    if (!library)
        return error_set(ENOTSUP,
                         "PMIx started this rank, but its library cannot be loaded (%s); add the "
                         "folder of the site's PMIx to LD_LIBRARY_PATH, or use srun --mpi=none "
                         "with --distspawn or distspawn run",
                         dlerror());
#define PMIX_FIND(name)                                 \
    if (!(*(void **)&pmix.name = find(library, #name))) \
        return error_set(ENOTSUP, "this PMIx lacks " #name "; install version 3 or later");
    PMIX_FUNCTIONS(PMIX_FIND)
    return 0;
}

int libpmix_load(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool is_loaded;

    pthread_mutex_lock(&lock);

    int rc = is_loaded ? 0 : load();
    is_loaded = rc == 0;
    pthread_mutex_unlock(&lock);
    return rc;
}
