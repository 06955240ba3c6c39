#include "base/idset.h"

#include <string.h>

#include "base/macros.h"
#include "base/text.h"

int idset_count(const struct idset *set)
{
    int count = 0;

    for (int i = 0; i < LENGTH(set->words); i++)
        count += __builtin_popcountl(set->words[i]);
    return count;
}

bool idset_equal(const struct idset *a, const struct idset *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

bool idset_within(const struct idset *part, const struct idset *whole)
{
    for (int i = 0; i < LENGTH(part->words); i++)
        if (part->words[i] & ~whole->words[i])
            return false;
    return true;
}

void idset_merge(struct idset *into, const struct idset *from)
{
    for (int i = 0; i < LENGTH(into->words); i++)
        into->words[i] |= from->words[i];
}

bool idset_parse(struct idset *set, const char *list)
{
    struct idset_text copy;
    char *rest = copy.text;

    *set = (struct idset){0};
    if (!text_copy(copy.text, sizeof copy.text, list))
        return false;
    for (char *item; (item = strsep(&rest, ","));) {
        int first, last;

        item = text_trim(item);
        if (!*item)
            continue;
        if (!text_to_range(item, 0, IDSET_LIMIT - 1, &first, &last))
            return false;
        for (int id = first; id <= last; id++)
            idset_add(set, id);
    }
    return true;
}

const char *idset_format(const struct idset *set, struct idset_text *buffer)
{
    char *text = buffer->text;

    text[0] = '\0';
    for (int id = 0; id < IDSET_LIMIT; id++) {
        int first = id;

        if (!idset_has(set, id))
            continue;
        while (id + 1 < IDSET_LIMIT && idset_has(set, id + 1))
            id++;
        text_append(text, sizeof buffer->text, "%s%d", *text ? "," : "", first);
        if (id > first)
            text_append(text, sizeof buffer->text, "-%d", id);
    }
    return text;
}
