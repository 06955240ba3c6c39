/* HOST:PORT, the master that srun announces, and the rendezvous file. */
#include "boot/rendezvous_file.h"
#include "common/master.h"

#include "fuzz.h"

static void parse(char *text)
{
    struct endpoint endpoint;
    struct master master;
    struct rendezvous_file rendezvous_file;

    if (endpoint_parse(&endpoint, text) == 0)
        assert(*endpoint.host && endpoint.port > 0 && endpoint.port < 65536);
    if (master_parse(&master, text) == 0)
        assert(ENDS_WITHIN(master.host) && ENDS_WITHIN(master.neighbour));
    if (rendezvous_file_parse(&rendezvous_file, text))
        assert(rendezvous_file.host_count <= ADDRESSES_MAX && ENDS_WITHIN(rendezvous_file.secret));
}

FUZZ_TEXT(parse)
