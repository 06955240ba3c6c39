/* Rank 0's answer, with the peer info that also comes through PMIx. */
#include "boot/tcp.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct peer_table peer_table = {0};
    int fd = connection_saying(data, size);

    if (await_reply(&peer_table, fd, 2, clock_now() + 1) == 0 &&
        peer_table_complete(&peer_table, 2) == 0)
        assert(peer_table_find(&peer_table, 0) >= 0 && peer_table_find(&peer_table, 1) >= 0);
    peer_table_clear(&peer_table);
    close(fd);
    return 0;
}
