/* How a handle fails, and how that reaches the other ranks. */
#include "job.h"

#include <errno.h>

#include "base/text.h"
#include "private.h"

int job_fail(distspawn_t *ds, int rc)
{
    node_fail(&ds->team.node, rc);
    net_close(ds->team.across.net, rc);
    ds->team.across.net = NULL;
    ds->failure = rc;
    text_format(ds->failure_text, sizeof ds->failure_text, "%s (seen by rank %d)", error_text(),
                ds->place.rank);
    return error_set(-rc, "%s", ds->failure_text);
}

int distspawn_private_check(distspawn_t *ds)
{
    if (ds->failure)
        return error_set(-ds->failure, "%s", ds->failure_text);
    if (ds->team.node.interrupted)
        return job_fail(ds, error_set(EINTR, "rank %d was interrupted", ds->place.rank));
    return 0;
}

void distspawn_interrupt(distspawn_t *ds)
{
    if (ds) /* every wait looks ten times a second */
        ds->team.node.interrupted = true;
}

int distspawn_private_fail(distspawn_t *ds, int rc)
{
    return ds->failure ? distspawn_private_check(ds) : job_fail(ds, rc);
}

int distspawn_private_watch(distspawn_t *ds)
{
    struct team *team = &ds->team;
    int rc = distspawn_private_check(ds);

    if (rc < 0 || !team->node.hall)
        return rc;
    if ((rc = node_check(&team->node)) == 0 && team->across.net)
        rc = net_check(team->across.net);
    return rc < 0 ? job_fail(ds, rc) : 0;
}
