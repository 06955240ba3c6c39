/* What srun hears from a node, once the master is chosen and the step is ending. */
#include "srun.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct master master = {.host = "n1", .ports = {4000, 4001}};
    struct note note = {0};

    master_format(srun.choice.text, &master);
    srun.ending = true;
    memcpy(&note, data, size < sizeof note ? size : sizeof note);
    answer_note(connection_saying(data, 0), &note);
    assert(ENDS_WITHIN(srun.choice.text));
    return 0;
}
