/* Making and freeing a handle, whether of a job or of a group. */
#include "api/job.h"

#include <stdlib.h>
#include <unistd.h>

/* All handles of several ranks share one counter, so that a group needs no descriptor for it. */
static struct {
    pthread_mutex_t lock;
    struct counter *counter;
    int users;
    pid_t owner;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct counter unseen = {-1, &unseen.unshared, 0};

distspawn_t *job_create(void)
{
    distspawn_t *ds = calloc(1, sizeof *ds);

    if (!ds)
        return NULL;
    ds->owner = getpid();
    ds->references = 1;
    ds->counter = &unseen;
    pthread_mutex_init(&ds->lock, NULL);
    comm_init(&ds->comm);
    return ds;
}

void job_share_counter(distspawn_t *ds)
{
    pthread_mutex_lock(&shared.lock);
    if (shared.owner != ds->owner || shared.users == 0) {
        if ((shared.counter = calloc(1, sizeof *shared.counter)))
            counter_open(shared.counter);
        shared.owner = ds->owner;
        shared.users = 0;
    }
    if (shared.counter) {
        ds->counter = shared.counter;
        shared.users++;
    }
    pthread_mutex_unlock(&shared.lock);
}

/* A watchdog thread that outlives the handle never marks a wait. */
static void drop_counter(distspawn_t *ds)
{
    pthread_mutex_lock(&shared.lock);
    if (ds->counter != &unseen && --shared.users == 0) {
        counter_close(shared.counter);
        free(shared.counter);
    }
    ds->counter = &unseen;
    pthread_mutex_unlock(&shared.lock);
}

void distspawn_private_mark_wait(distspawn_t *ds, bool is_waiting)
{
    counter_mark(ds->counter, is_waiting);
}

void distspawn_private_retain(distspawn_t *ds)
{
    ds->references++;
}

void distspawn_private_release(distspawn_t *ds)
{
    if (--ds->references > 0)
        return;
    pthread_mutex_destroy(&ds->lock);
    free(ds->job_ranks);
    free(ds);
}

void distspawn_finalize(distspawn_t *ds)
{
    /* A forked child, perhaps in an atexit handler, must not close its parent's connections. */
    if (!ds || ds->owner != getpid())
        return;
    pthread_mutex_lock(&ds->lock);
    comm_close(&ds->comm);
    pthread_mutex_unlock(&ds->lock);
    drop_counter(ds);
    distspawn_private_release(ds);
}
