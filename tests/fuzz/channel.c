/* What srun hears from a node, once the master is chosen and the step is ending. */
#include "srun.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct master master = {.host = "n1", .ports = {4000, 4001}};
    struct channel_message message = {0};

    master_format(srun.choice.text, &master);
    srun.ending = true;
    memcpy(&message, data, size < sizeof message ? size : sizeof message);
    answer_message(connection_saying(data, 0), &message);
    assert(ENDS_WITHIN(srun.choice.text));
    return 0;
}
