/* The launchers' variables, one on each line. */
#include "boot/rank_info.h"
#include "common/channel.h"
#include "topo/visible.h"

#include "fuzz.h"

static const char *lookup(const struct env *env, const char *name)
{
    return env_find(env->context, name);
}

static void parse(char *text)
{
    char *entries[65] = {0};
    struct env env = {.get = lookup, .context = entries};
    struct rank_info rank_info = {0};
    struct visible visible;
    struct channel channel;

    split(text, "\n", entries, 64);
    if (rank_info_find(&rank_info, &(struct settings){.timeout = 1}, &env) == 0 &&
        rank_info.settings.rendezvous != RENDEZVOUS_PMIX)
        assert(rank_info.rank >= 0 && rank_info.rank < rank_info.size &&
               rank_info.local_id < rank_info.size);
    if (visible_read(&visible, &env, NULL) == 0)
        assert(visible.count <= GPUS_MAX);
    channel_find(&channel, &env);
}

FUZZ_TEXT(parse)
