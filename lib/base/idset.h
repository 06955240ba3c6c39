/*
 * A set of CPU or NUMA node numbers. It is a fixed-size bitmap with the layout of the kernel's
 * masks, so it can be copied by assignment and passed to system calls.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

#define IDSET_LIMIT 4096
#define IDSET_WORD_BITS ((int)(CHAR_BIT * sizeof(unsigned long)))

struct idset {
    unsigned long words[IDSET_LIMIT / IDSET_WORD_BITS];
};

/* Room for the longest list, which has two of every three ids, as in "4089-4090,4092-4093". */
struct idset_text {
    char text[IDSET_LIMIT / 3 * 10 + 16];
};

static inline void idset_add(struct idset *set, int id)
{
    set->words[id / IDSET_WORD_BITS] |= 1UL << (id % IDSET_WORD_BITS);
}

static inline bool idset_has(const struct idset *set, int id)
{
    return (set->words[id / IDSET_WORD_BITS] >> (id % IDSET_WORD_BITS)) & 1;
}

int idset_count(const struct idset *set);
bool idset_equal(const struct idset *a, const struct idset *b);
bool idset_within(const struct idset *part, const struct idset *whole);
void idset_merge(struct idset *into, const struct idset *from);

/* Lists are in the kernel's form: "0-7,64-71". Parsing allows stray spaces. */
bool idset_parse(struct idset *set, const char *list);
const char *idset_format(const struct idset *set, struct idset_text *buffer);

/* The list as a string that lasts until the end of the enclosing block. */
#define IDSET_TEXT(set) idset_format(set, &(struct idset_text){{0}})
