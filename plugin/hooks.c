/*
 * The SPANK hooks. Each only passes control to the file for its context, and none returns a
 * failure: Slurm ignores one from an optional plugin, and may drain the node for a required one.
 */
#include <slurm/spank.h>

#include "slurmstepd.h"
#include "srun.h"
#include "srun_sbatch.h"
#include "task.h"

SPANK_PLUGIN(distspawn, 1)

static bool requested;

static int on_option(int value, const char *argument, int remote)
{
    (void)value;
    requested = true;
    if (!remote) /* slurmstepd is given only the last argument, so srun sends it all the words */
        submit_add_words(argument);
    return 0;
}

int slurm_spank_init(spank_t spank, int count, char **site_words)
{
    static struct spank_option option = {
        .name = "distspawn",
        .arginfo = "WORDS",
        .usage = "Set up ranks, master address, GPUs and cores for distributed training. "
                 "--distspawn=help lists the words.",
        .has_arg = 2,
        .cb = on_option,
    };

    (void)count, (void)site_words;
    spank_option_register(spank, &option);
    if (spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR)
        submit_start();
    return 0;
}

/* In a heterogeneous job this runs once for each component. */
int slurm_spank_init_post_opt(spank_t spank, int count, char **site_words)
{
    if (spank_context() == S_CTX_LOCAL)
        srun_count_component(); /* a later one may be the first to ask */
    if (!requested || spank_remote(spank))
        return 0;

    const struct options *options = submit_merge_words(count, site_words);
    if (spank_context() == S_CTX_LOCAL)
        srun_prepare(options);
    return 0;
}

int slurm_spank_local_user_init(spank_t spank, int count, char **site_words)
{
    (void)count, (void)site_words;
    srun_start(spank);
    return 0;
}

int slurm_spank_user_init(spank_t spank, int count, char **site_words)
{
    if (requested)
        slurmstepd_prepare(spank, count, site_words);
    return 0;
}

int slurm_spank_task_init(spank_t spank, int count, char **site_words)
{
    (void)count, (void)site_words;
    if (slurmstepd_step())
        task_start(spank, slurmstepd_step());
    return 0;
}

int slurm_spank_task_exit(spank_t spank, int count, char **site_words)
{
    (void)count, (void)site_words;
    if (slurmstepd_step())
        slurmstepd_task_exited(spank);
    return 0;
}

int slurm_spank_exit(spank_t spank, int count, char **site_words)
{
    (void)count, (void)site_words;
    if (spank_remote(spank))
        slurmstepd_finish();
    else
        srun_finish();
    return 0;
}
