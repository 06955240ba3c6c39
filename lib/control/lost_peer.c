#include "control/lost_peer.h"

#include <string.h>

#include "base/macros.h"
#include "base/text.h"

enum meaning {
    PEER = 1,       /* another rank has gone, or has not come in time */
    CONNECTION = 2, /* some connection broke: to a peer if a LIBRARY is named on the same line */
    LIBRARY = 4,
    SHARED = 8, /* the error may be another rank's */
};

/* Letter case does not matter. */
static const struct {
    const char *phrase;
    enum meaning meaning;
} phrases[] = {
    {"Connection reset by peer", CONNECTION},
    {"Broken pipe", CONNECTION},
    /* Gloo */
    {"gloo", LIBRARY},
    {"Connection closed by peer", PEER},
    {"Gloo connectFullMesh failed", PEER},
    {"Socket closed [", PEER},
    {"Socket unexpectedly closed", PEER},
    {"ms for recv operation to complete", PEER},
    {"ms for send operation to complete", PEER},
    {"Application timeout caused pair closure", PEER},
    /* NCCL, and PyTorch's watchdog for it */
    {"NCCL", LIBRARY},
    {"remote process exited or there was a network error", PEER},
    {"ncclRemoteError", PEER},
    {"Connection closed by remote peer", PEER},
    {"NET/IB: Got completion from peer", PEER},
    {"Watchdog caught collective operation timeout", PEER},
    /* PyTorch's store */
    {"c10d", LIBRARY},
    {"torch.distributed.Dist", LIBRARY},
    {"Failed to recv, got 0 bytes", PEER},
    {"waiting for clients", PEER},
    {"The client socket has timed out", PEER},
    {"DistStoreError: wait timeout", PEER},
    {"DistStoreError: Socket Timeout", PEER},
    {"failed to pass monitoredBarrier", PEER},
    /* Open MPI, MPICH and UCX */
    {"btl_tcp", LIBRARY},
    {"MPI communication peer process has unexpectedly disconnected", PEER},
    {"failed to TCP connect to a peer MPI process", PEER},
    {"Communication error with rank", PEER},
    {"Connection reset by remote peer", PEER},
    /* libdistspawn. Any error that it passes from rank to rank ends with the last phrase. */
    {"has died or left the job", PEER},
    {"has died, left the job or cannot be reached", PEER},
    {"did not take part within the timeout", PEER},
    {"did not arrive within", PEER},
    {"died while starting", PEER},
    {"stalled while starting", PEER},
    {"at the rendezvous (seen by", PEER},
    {"died before the PMIx exchange", PEER},
    {"did not reach the PMIx exchange", PEER},
    {"as NCCL waits for another rank", PEER},
    {"(seen by rank ", SHARED},
};

static enum peer_loss classify_line(const char *line)
{
    int found = 0;

    for (int i = 0; i < LENGTH(phrases); i++)
        if (strcasestr(line, phrases[i].phrase))
            found |= phrases[i].meaning;
    if (found & PEER || (found & CONNECTION && found & LIBRARY))
        return PEER_LOSS_CERTAIN;
    return found & (CONNECTION | SHARED) ? PEER_LOSS_POSSIBLE : PEER_LOSS_NONE;
}

enum peer_loss lost_peer_find(const char *text)
{
    enum peer_loss strongest = PEER_LOSS_NONE;
    char line[4096];

    while (*text) {
        int length = (int)strcspn(text, "\n");

        text_format(line, sizeof line, "%.*s", length, text);

        enum peer_loss loss = classify_line(line);
        strongest = MAX(strongest, loss);
        text += length + (text[length] == '\n');
    }
    return strongest;
}
