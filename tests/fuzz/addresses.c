/* HOST:PORT, the master that srun announces, and the rendezvous file. */
#include "boot/signpost.h"
#include "master.h"

#include "fuzz.h"

static void parse(char *text)
{
    struct endpoint endpoint;
    struct master master;
    struct signpost signpost;

    if (endpoint_parse(&endpoint, text) == 0)
        assert(*endpoint.host && endpoint.port > 0 && endpoint.port < 65536);
    if (master_parse(&master, text) == 0)
        assert(ENDS_WITHIN(master.host) && ENDS_WITHIN(master.neighbour));
    if (signpost_parse(&signpost, text))
        assert(signpost.host_count <= ADDRESSES_MAX && ENDS_WITHIN(signpost.secret));
}

FUZZ_TEXT(parse)
