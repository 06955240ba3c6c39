/* Checks for programs that run as the ranks of a job. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "distspawn.h"

#define EXPECT(condition)                                                               \
    do {                                                                                \
        if (!(condition)) {                                                             \
            fprintf(stderr, "%s:%d: %s is false; last error: %s\n", __FILE__, __LINE__, \
                    #condition, distspawn_last_error());                                \
            exit(99);                                                                   \
        }                                                                               \
    } while (0)

static inline long number(const char *text)
{
    return strtol(text, NULL, 10);
}
