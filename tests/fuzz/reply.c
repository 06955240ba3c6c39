/* Rank 0's answer, with the cards that also come through PMIx. */
#include "boot/tcp.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct roster roster = {0};
    int fd = connection_saying(data, size);

    if (await_reply(&roster, fd, 2, clock_now() + 1) == 0 && roster_complete(&roster, 2) == 0)
        assert(roster_find(&roster, 0) >= 0 && roster_find(&roster, 1) >= 0);
    roster_clear(&roster);
    close(fd);
    return 0;
}
