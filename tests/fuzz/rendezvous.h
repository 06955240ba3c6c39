/* What the targets for the TCP rendezvous share. */
#pragma once

#include "boot/tcp_common.h"
#include "fuzz.h"

static inline void exchange_start(struct exchange *exchange, int rank, int size)
{
    *exchange = (struct exchange){.report = {.rank = rank, .size = size}, .limit = 1000};
    if (loop_open(&exchange->loop) < 0)
        abort();
}

static inline void exchange_end(struct exchange *exchange)
{
    struct message entries = message_open(exchange->table.bytes, exchange->table.size);
    struct peer_table table = {0};
    int size = exchange->report.size;

    assert(exchange->failure <= 0 && ENDS_WITHIN(exchange->failure_text));
    if (peer_table_read(&table, &entries, size) == 0 && peer_table_complete(&table, size) == 0)
        assert(peer_table_find(&table, 0) >= 0 && peer_table_find(&table, size - 1) >= 0);
    peer_table_clear(&table);
    buffer_clear(&exchange->table);
    close(exchange->loop.epoll);
}
