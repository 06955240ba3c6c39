/* In place of pmix.c, under --without-pmix. */
#include "boot/boot.h"

#include <errno.h>

#include "base/error.h"

static int refuse(void)
{
    return error_set(ENOTSUP, "this libdistspawn was built without PMIx; use srun --mpi=none "
                              "--distspawn, or build it again with libpmix-dev installed");
}

int pmix_exchange(struct roster *roster, struct place *place, card_maker *make, void *context)
{
    (void)roster, (void)place, (void)make, (void)context;
    return refuse();
}

int pmix_share(const struct place *place, void *bytes, size_t size)
{
    (void)place, (void)bytes, (void)size;
    return refuse();
}
