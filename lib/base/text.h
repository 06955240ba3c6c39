/* Bounded strings and strict numbers. None of these sets the error message. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Each returns false if the text was cut short. The buffer always ends in a NUL. */
bool text_copy(char *buffer, size_t size, const char *text);
bool text_format(char *buffer, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool text_append(char *buffer, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

bool text_starts_with(const char *text, const char *prefix);

/* Cuts white space from both ends, in place. */
char *text_trim(char *text);

/* Takes decimal digits and nothing else, within low..high. NULL is not a number. */
bool text_to_int(const char *text, int low, int high, int *value);

/* Takes "N" or "N-M", with low <= N <= M <= high. */
bool text_to_range(const char *text, int low, int high, int *first, int *last);

/* Reads the start of a small file, such as one in /sys. */
bool text_read_file(char *buffer, size_t size, const char *path_format, ...)
    __attribute__((format(printf, 3, 4)));
