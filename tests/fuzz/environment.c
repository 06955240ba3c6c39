/* The launchers' variables, one on each line. */
#include "boot/place.h"
#include "channel.h"
#include "launch/visible.h"

#include "fuzz.h"

static const char *lookup(const struct env *env, const char *name)
{
    return env_find(env->context, name);
}

static void parse(char *text)
{
    char *entries[65] = {0};
    struct env env = {.get = lookup, .context = entries};
    struct place place = {0};
    struct visible visible;
    struct channel channel;

    split(text, "\n", entries, 64);
    if (place_find(&place, &(struct settings){.timeout = 1}, &env) == 0 &&
        place.settings.rendezvous != MEET_PMIX)
        assert(place.rank >= 0 && place.rank < place.size && place.local_id < place.size);
    if (visible_read(&visible, &env) == 0)
        assert(visible.count <= GPUS_MAX);
    channel_find(&channel, &env);
}

FUZZ_TEXT(parse)
