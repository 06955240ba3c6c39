/* How a handle fails, and how that reaches the other ranks. */
#include "job.h"

#include <errno.h>

#include "base/text.h"
#include "private.h"

int job_fail(distspawn_t *ds, int rc)
{
    pthread_mutex_lock(&ds->lock);
    node_fail(&ds->team.node, rc);
    net_close(ds->team.across.net, rc);
    ds->team.across.net = NULL;
    pthread_mutex_unlock(&ds->lock);
    ds->failure = rc;
    text_format(ds->failure_text, sizeof ds->failure_text, "%s (seen by rank %d)", error_text(),
                ds->place.rank);
    return error_set(-rc, "%s", ds->failure_text);
}

static int check_interrupt(const distspawn_t *ds)
{
    return ds->team.node.interrupted ? error_set(EINTR, "rank %d was interrupted", ds->place.rank)
                                     : 0;
}

int distspawn_private_check(distspawn_t *ds)
{
    if (ds->failure)
        return error_set(-ds->failure, "%s", ds->failure_text);
    return ds->team.node.interrupted ? job_fail(ds, check_interrupt(ds)) : 0;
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

int distspawn_private_inspect(distspawn_t *ds, enum distspawn_scope needed)
{
    struct team *team = &ds->team;

    pthread_mutex_lock(&ds->lock);

    int rc =
        team->node.hall ? node_check(&team->node, needed != DISTSPAWN_TASK) : check_interrupt(ds);
    if (rc == 0 && team->across.net)
        rc = net_check(team->across.net, needed == DISTSPAWN_WORLD);
    pthread_mutex_unlock(&ds->lock);
    return rc;
}

void distspawn_private_announce(distspawn_t *ds, int rc)
{
    pthread_mutex_lock(&ds->lock);
    node_fail(&ds->team.node, rc); /* first, as this ends a transfer that net_fail must wait for */
    if (ds->team.across.net)
        net_fail(ds->team.across.net, rc);
    pthread_mutex_unlock(&ds->lock);
}

int distspawn_private_watch(distspawn_t *ds)
{
    int rc = distspawn_private_check(ds);

    if (rc < 0 || (rc = distspawn_private_inspect(ds, DISTSPAWN_TASK)) == 0)
        return rc;
    return job_fail(ds, rc);
}
