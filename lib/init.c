/* Joining and leaving a job. */
#include "job.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/lobby.h"
#include "base/text.h"
#include "boot/boot.h"
#include "launch/visible.h"
#include "private.h"

/* Every rank has just been heard from, so one that takes longer to reach its leader is dead. */
#define SETTLE_SECONDS 30

struct start {
    distspawn_t *ds;
    struct lobby *door;
    char failure[ERROR_MAX];
};

/* A failure goes on the card, so that the other ranks hear of it instead of waiting. */
static void make_card(struct card *card, const struct place *place, void *context)
{
    struct start *start = context;
    const void *address = NULL;
    size_t size = 0;
    int rc = node_open_door(&start->door, &card->head);

    if (rc == 0 && place->local_size != place->size) {
        rc = net_open(&start->ds->team.across.net, &address, &size);
        /* Whether it is needed is not known yet; then its absence is reported later. */
        if (rc == -ENOTSUP && place->local_size == 0)
            rc = 0;
    }
    if (rc < 0) {
        text_copy(start->failure, sizeof start->failure, error_text());
        address = start->failure;
        size = strlen(start->failure);
    }
    card->address = (char *)address;
    card->head.address_size = (int32_t)size;
    card->head.status = rc;
    card->head.node_index = place->node_index;
    gethostname(card->head.name, sizeof card->head.name - 1);
}

static int connect_nodes(struct team *team)
{
    struct across *across = &team->across;

    if (team->roster.count == 1) {
        net_close(across->net, 0);
        across->net = NULL;
        return 0;
    }
    for (int index = 0; index < team->roster.count; index++)
        if (team->roster.cards[index].head.address_size == 0)
            return error_set(ENOTSUP,
                             "the job spans nodes, but %s has no UCX, or a LOCAL_WORLD_SIZE that "
                             "is the whole job",
                             team->roster.cards[index].head.name);
    across->roster = &team->roster;
    across->cube = cube_of(team->node.hall->index, team->roster.count);
    across->scratch = aligned_alloc(4096, ACROSS_CHUNK_BYTES);
    return across->scratch ? net_start(across->net, &team->roster, &team->node) : error_no_memory();
}

static int lead_node(struct team *team, struct lobby *door, const struct place *place)
{
    struct node *node = &team->node;
    int verdict = roster_complete(&team->roster, place->size); /* this sorts the cards */
    int index = roster_find(&team->roster, place->rank);

    node->card = &team->roster.cards[index];
    if (!door || node->card->head.status < 0)
        return verdict;

    /* Even after a bad verdict, since the node's other ranks learn of it through the memory. */
    int rc = node_create(node, door);
    if (rc < 0 || verdict < 0)
        return rc < 0 ? rc : verdict;
    node->hall->index = index;
    node->hall->count = team->roster.count;
    return connect_nodes(team);
}

static int form_team(struct team *team, struct lobby *door, const struct place *place)
{
    struct node *node = &team->node;
    int index = roster_find(&team->roster, place->rank), rc;

    if (index < 0 || card_find(&team->roster.cards[index], place->rank) != place->local_id)
        return error_set(EPROTO, "the rendezvous has left this rank out");
    node->card = &team->roster.cards[index];
    node->me = place->local_id;
    node->size = node->card->head.rank_count;
    node->spins = 1;
    node->timeout = MIN(place->settings.timeout, SETTLE_SECONDS);
    if (node->me == 0)
        rc = lead_node(team, door, place);
    else if ((rc = card_check(node->card)) == 0)
        rc = node_fetch(node);
    if (rc < 0 || (rc = node_settle(node)) < 0)
        return rc;
    node->timeout = place->settings.timeout;
    team->node_index = node->hall->index;
    team->node_count = node->hall->count;
    team->sources = calloc(node->size, sizeof *team->sources);
    return team->sources ? 0 : error_no_memory();
}

static int meet_others(distspawn_t *ds)
{
    struct place *place = &ds->place;
    struct start start = {.ds = ds};
    int rc = 0;

    if (place->settings.rendezvous == MEET_PMIX)
        rc = pmix_exchange(&ds->team.roster, place, make_card, &start);
    else if (place->size > 1)
        rc = tcp_exchange(&ds->team.roster, place, make_card, &start);
    if (rc == 0 && place->size > 1)
        rc = form_team(&ds->team, start.door, place);
    lobby_destroy(start.door);
    return rc < 0 ? job_fail(ds, rc) : 0;
}

static int count_visible_gpus(void)
{
    struct visible visible;
    struct gpu_access access;
    struct gpu_list driver;

    if (visible_read(&visible, &process_env) < 0 || visible.listed || getenv("SLURM_JOB_ID"))
        return visible.count;
    driver_list_gpus(&driver);
    driver_check_access(&driver, &access);
    return driver.count - __builtin_popcountll(access.denied);
}

static int find_gpus(distspawn_t *ds)
{
    const char *list = ds->place.placed ? getenv("DISTSPAWN_GPUS") : NULL;
    struct idset ordinals;

    if (!list) { /* as the plugin would have it: task i drives GPU i */
        int visible = count_visible_gpus();

        ds->gpu_count = visible > 0;
        ds->gpus[0] = visible > 0 ? ds->place.local_id % visible : 0;
        return 0;
    }
    if (!idset_parse(&ordinals, list))
        return error_set(EINVAL, "DISTSPAWN_GPUS is '%.100s', not a list such as 0,1", list);
    for (int ordinal = 0; ordinal < GPUS_MAX; ordinal++)
        if (idset_has(&ordinals, ordinal))
            ds->gpus[ds->gpu_count++] = ordinal;
    return 0;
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
    free(ds);
}

static void leave(distspawn_t *ds)
{
    pthread_mutex_lock(&ds->lock);
    net_close(ds->team.across.net, 0);
    ds->team.across.net = NULL;
    node_leave(&ds->team.node);
    pthread_mutex_unlock(&ds->lock);
    roster_clear(&ds->team.roster);
    free(ds->team.across.scratch);
    free(ds->team.sources);
    distspawn_private_release(ds);
}

int distspawn_init(distspawn_t **out, const char *options)
{
    struct settings settings;

    if (!out)
        return error_set(EINVAL, "distspawn_init needs a place for the handle, not NULL");
    *out = NULL;

    distspawn_t *ds = calloc(1, sizeof *ds);
    if (!ds)
        return error_no_memory();
    ds->owner = getpid();
    ds->references = 1;
    pthread_mutex_init(&ds->lock, NULL);
    ds->team.node = (struct node){.memory = -1, .size = 1};
    ds->team.node_count = 1;

    int rc = settings_parse(&settings, options);
    if (rc == 0)
        rc = place_find(&ds->place, &settings, &process_env);
    if (rc == 0)
        rc = meet_others(ds);
    if (rc == 0)
        rc = find_gpus(ds);
    if (rc < 0)
        leave(ds);
    else
        *out = ds;
    return rc;
}

void distspawn_finalize(distspawn_t *ds)
{
    /* A forked child, perhaps in an atexit handler, must not say farewell for its parent. */
    if (ds && ds->owner == getpid())
        leave(ds);
}
