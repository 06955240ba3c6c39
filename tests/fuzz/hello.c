/* What rank 0 is told by a proxy that has the secret. */
#include "boot/tcp_serve.c" /* NOLINT(bugprone-suspicious-include) */

#include "rendezvous.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct exchange exchange;
    struct server server = {.exchange = &exchange};

    exchange_start(&exchange, 0, 3);
    if (table_builder_init(&server.builder, 3) < 0 ||
        table_builder_add(&server.builder, &exchange.node, &exchange.report) < 0 ||
        add_client(&server, connection_saying(NULL, 0)) < 0)
        abort();

    /* One message at a time, so that the later ones find the table being distributed. */
    struct link *link = &server.clients->link;
    for (int length; size >= MESSAGE_HEADER_SIZE && !exchange.failure;
         data += length, size -= length) {
        if ((length = message_size((const char *)data, size)) < 0)
            break;

        struct message message = message_open((const char *)data, length);
        if (!on_message(link, &message))
            break;
        if (server.builder.present == 3 && !server.is_distributing)
            start_distributing(&server);
        if (server.fed)
            tcp_send_chunks(link, &exchange.table, &server.fed->sent);
        assert(server.lacking == 0 || server.lacking == 1);
    }
    finish(&server);
    exchange_end(&exchange);
    return 0;
}
