/* In place of pmix.c, under --without-pmix. */
#include "boot/rendezvous.h"

#include <errno.h>

#include "base/error.h"

static int refuse(void)
{
    return error_set(ENOTSUP, "this libdistspawn was built without PMIx; use srun --mpi=none "
                              "--distspawn, or build it again with libpmix-dev installed");
}

int pmix_exchange(struct peer_table *peer_table, struct rank_info *rank_info, peer_info_maker *make,
                  void *context)
{
    (void)peer_table, (void)rank_info, (void)make, (void)context;
    return refuse();
}

int pmix_share(const struct rank_info *rank_info, void *bytes, size_t size)
{
    (void)rank_info, (void)bytes, (void)size;
    return refuse();
}
