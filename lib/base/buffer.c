#include "base/buffer.h"

#include <stdlib.h>
#include <string.h>

bool buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    size_t needed = buffer->size + size;

    if (size == 0)
        return true;
    if (buffer->taken + needed > buffer->capacity) {
        struct buffer larger = {malloc(2 * needed), buffer->size, .capacity = 2 * needed};

        if (!larger.bytes)
            return false;
        if (buffer->bytes)
            memcpy(larger.bytes, buffer->bytes, buffer->size);
        buffer_clear(buffer);
        *buffer = larger;
    }
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size = needed;
    return true;
}

void buffer_take(struct buffer *buffer, size_t size)
{
    if (size == buffer->size) {
        buffer_clear(buffer);
        return;
    }
    buffer->bytes += size;
    buffer->taken += size;
    buffer->size -= size;
}

void buffer_clear(struct buffer *buffer)
{
    if (buffer->bytes)
        free(buffer->bytes - buffer->taken);
    *buffer = (struct buffer){0};
}
