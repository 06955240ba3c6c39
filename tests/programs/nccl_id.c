/* Prints, as JSON, two ids of the world and one of the node, from the real NCCL. */
#include "distspawn_nccl.h"
#include "expect.h"

int main(void)
{
    static const enum distspawn_scope scopes[] = {DISTSPAWN_WORLD, DISTSPAWN_WORLD, DISTSPAWN_NODE};
    distspawn_t *ds;
    ncclUniqueId id;

    EXPECT(distspawn_init(&ds, "timeout=30") == 0);
    printf("{\"rank\": %d, \"ids\": [", distspawn_rank(ds, DISTSPAWN_WORLD));
    for (int i = 0; i < 3; i++) {
        EXPECT(distspawn_nccl_unique_id(ds, scopes[i], &id) == 0);
        printf("%s\"", i ? ", " : "");
        for (size_t byte = 0; byte < sizeof id.internal; byte++)
            printf("%02x", (unsigned char)id.internal[byte]);
        printf("\"");
    }
    puts("]}");
    distspawn_finalize(ds);
    return 0;
}
