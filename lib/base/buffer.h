/* A growable queue of bytes. All zeros is an empty one, and an empty one holds no memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct buffer {
    char *bytes;
    size_t size;
    size_t taken, capacity; /* the allocation starts `taken` bytes before `bytes` */
};

/* False if memory ran out. The buffer is then unchanged. */
bool buffer_append(struct buffer *buffer, const void *bytes, size_t size);

/* Drops bytes from the front. */
void buffer_take(struct buffer *buffer, size_t size);

void buffer_clear(struct buffer *buffer);
