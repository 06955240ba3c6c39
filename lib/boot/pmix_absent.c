/* Stubs that replace pmix.c in a build --without-pmix. Each fails and says what to use instead. */
#include "boot/pmix.h"

#include <errno.h>

#include "base/error.h"

static int refuse(void)
{
    return error_set(ENOTSUP, "this libdistspawn was built without PMIx; use srun --mpi=none "
                              "--distspawn, or build it again with libpmix-dev installed");
}

int pmix_exchange_once(struct peer_table *table, struct rank_info *info, peer_info_maker *make,
                       void *context, int (*then)(const struct rank_info *info))
{
    (void)table, (void)info, (void)make, (void)context, (void)then;
    return refuse();
}

int pmix_broadcast(const struct rank_info *info, void *bytes, size_t size)
{
    (void)info, (void)bytes, (void)size;
    return refuse();
}
