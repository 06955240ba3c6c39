/* The drivers' reports, and what is done to a topology file before hwloc parses it. */
#include "topo/driver.c"       /* NOLINT(bugprone-suspicious-include) */
#include "topo/machine_load.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

static void parse(char *text)
{
    size_t length = strlen(text);
    char value[16];

    if (find_field(value, sizeof value, text, "GPU UUID:"))
        assert(strstr(text, value));
    find_number(text, "location_id ");
    assert(strlen(tidy_xml(text)) <= length);
}

FUZZ_TEXT(parse)
