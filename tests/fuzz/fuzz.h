/* What the libFuzzer targets share. Each also checks what its parser promises of a good input. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net/message.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define ENDS_WITHIN(array) (memchr(array, '\0', sizeof(array)) != NULL)

/* A target whose input is a string that it may write to. */
#define FUZZ_TEXT(function)                                      \
    int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) \
    {                                                            \
        char *text = strndup((const char *)data, size);          \
        function(text);                                          \
        free(text);                                              \
        return 0;                                                \
    }

static inline int split(char *text, const char *separators, char *parts[], int limit)
{
    int count = 0;

    for (char *part = strtok(text, separators); part && count < limit;
         part = strtok(NULL, separators))
        parts[count++] = part;
    return count;
}

/* A received message whose header is right, so that the fuzzer spends its time on the fields. */
static inline struct message message_with_body(int type, const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;

    return (struct message){type, .is_received = true, .end = bytes + size, .next = bytes};
}

/* A connection whose peer has said the data, and no more. The next call closes that peer. */
static inline int connection_saying(const uint8_t *data, size_t size)
{
    static int ends[2] = {-1, -1};

    close(ends[1]);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0 ||
        write(ends[1], data, size) < 0)
        abort();
    shutdown(ends[1], SHUT_WR);
    return ends[0];
}
