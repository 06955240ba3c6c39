#include "launch/export.h"

#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"
#include "launch/supplied.h"

#define ORDINALS_MAX (GPUS_MAX * 3)

/* Remembers the first error, so that a series of writes needs only one check at the end. */
struct writer {
    const struct env *env;
    int rc;
};

static void set(struct writer *writer, const char *name, const char *value)
{
    if (writer->rc == 0)
        writer->rc = writer->env->set(writer->env, name, value);
}

static void set_number(struct writer *writer, const char *name, int value)
{
    char text[16];

    text_format(text, sizeof text, "%d", value);
    set(writer, name, text);
}

static void set_default(struct writer *writer, const char *name, const char *value)
{
    const char *current = writer->env->get(writer->env, name);

    if (!current || !*current)
        set(writer, name, value);
}

/* Like set_default, but a nested launcher can withdraw the value: see supplied.h. */
static void supply(struct writer *writer, const char *name, const char *value)
{
    if (writer->rc == 0)
        writer->rc = supplied_set(writer->env, name, value);
}

static void clear_inherited(struct writer *writer)
{
    static const char *const supplied[] = {"GLOO_SOCKET_IFNAME", "JAX_LOCAL_DEVICE_IDS",
                                           "NCCL_RAS_ADDR", "OMP_NUM_THREADS"};
    /* Left by an enclosing torchrun. The first makes rank 0 wait for a store that nobody runs. */
    static const char *const stale[] = {"TORCHELASTIC_USE_AGENT_STORE", "TORCHELASTIC_RUN_ID",
                                        "ROLE_RANK", "ROLE_WORLD_SIZE"};

    for (int i = 0; writer->rc == 0 && i < LENGTH(supplied); i++)
        writer->rc = supplied_withdraw(writer->env, supplied[i]);
    set(writer, SUPPLIED_RECORD, NULL);
    for (int i = 0; i < LENGTH(stale); i++)
        set(writer, stale[i], NULL);
}

static const char *format_ordinals(char text[ORDINALS_MAX], const struct launch *launch)
{
    text[0] = '\0';
    for (int i = 0; i < launch->placement->gpu_count; i++)
        text_append(text, ORDINALS_MAX, "%s%d", i ? "," : "",
                    placement_ordinal(launch->placement, launch->options, i));
    return text;
}

static void export_ranks(struct writer *writer, const struct launch *launch)
{
    const struct placement *task = launch->placement;

    set_number(writer, "RANK", launch->rank);
    set_number(writer, "WORLD_SIZE", launch->size);
    /* Programs use LOCAL_RANK as their device index, so with one GPU it is that GPU's. */
    set_number(writer, "LOCAL_RANK",
               task->gpu_count == 1 ? placement_ordinal(task, launch->options, 0)
                                    : launch->local_id);
    set_number(writer, "LOCAL_WORLD_SIZE", launch->local_size);
    set_number(writer, "GROUP_RANK", launch->node_rank);
    set_number(writer, "NODE_RANK", launch->node_rank);
    set_number(writer, "GROUP_WORLD_SIZE", launch->node_count);
    set_number(writer, "DISTSPAWN_LOCAL_ID", launch->local_id);
    set(writer, "DISTSPAWN_MODE", launch->options->node_mode ? "node" : "gpu");
    set(writer, "DISTSPAWN_LAUNCHER", launch->launcher);
    set(writer, "DISTSPAWN_SUPERVISOR", launch->supervisor);
}

/*
 * By default all jobs on a node answer NCCL's RAS on one port, by turns. Each step gets a loopback
 * address of its own, which needs no free port.
 */
static void export_ras_address(struct writer *writer, const struct launch *launch)
{
    char text[ERROR_MAX];

    text_format(text, sizeof text, "%s %d %s", launch->launcher,
                launch->attempt->ports[PORT_MASTER], launch->attempt->secret);

    unsigned hash = text_hash(text);
    text_format(text, sizeof text, "127.%u.%u.%u:28028", 1 + (hash >> 16) % 254, hash >> 8 & 255,
                1 + hash % 254);
    supply(writer, "NCCL_RAS_ADDR", text);
}

static void export_network(struct writer *writer, const struct launch *launch)
{
    const struct network *network = launch->network;

    set(writer, "MASTER_ADDR", launch->master);
    if (writer->rc == 0)
        writer->rc = attempt_export(launch->attempt, launch->master, writer->env);
    if (*launch->options->iface) {
        set(writer, "GLOO_SOCKET_IFNAME", network->gloo);
        set(writer, "NCCL_SOCKET_IFNAME", network->nccl);
        set(writer, "UCX_NET_DEVICES", network->ucx);
    } else if (*network->gloo) {
        supply(writer, "GLOO_SOCKET_IFNAME", network->gloo);
    }
}

static void export_visible_gpus(struct writer *writer, const struct launch *launch)
{
    const struct placement *task = launch->placement;
    struct visible wanted = *launch->visible, current;

    if (writer->rc < 0 || task->gpu_count == 0)
        return;
    if (launch->options->isolate) {
        wanted.count = task->gpu_count;
        memmove(wanted.entries, wanted.entries[task->first_gpu],
                wanted.count * sizeof *wanted.entries);
    }
    writer->rc = visible_read(&current, writer->env);

    bool changed = current.listed ? !visible_equal(&wanted, &current)
                                  : wanted.listed || launch->options->isolate;
    /*
     * On AMD even Slurm's own lists must be rewritten: it puts the same list in several variables,
     * and ROCm applies them one after another.
     */
    if (writer->rc == 0 && (changed || (current.listed && task->vendor == VENDOR_AMD)))
        writer->rc = visible_write(&wanted, task->vendor, writer->env);
}

static void export_resources(struct writer *writer, const struct launch *launch)
{
    const struct placement *task = launch->placement;
    char ordinals[ORDINALS_MAX], threads[16];

    export_visible_gpus(writer, launch);
    set(writer, "DISTSPAWN_GPUS", format_ordinals(ordinals, launch));
    set(writer, "DISTSPAWN_GPUS_SHARED", task->are_gpus_shared ? "1" : NULL);
    set(writer, "DISTSPAWN_CPUS", IDSET_TEXT(&task->cpus));
    set(writer, "DISTSPAWN_NUMA", IDSET_TEXT(&task->numa));
    set(writer, "DISTSPAWN_MEM", mem_policy_name(task->mem));
    set_default(writer, "CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    /*
     * When a node has several GPU tasks, their cores are for data loaders, each of which would
     * otherwise start an OpenMP thread for every core.
     */
    text_format(threads, sizeof threads, "%d",
                task->gpu_count > 0 && launch->local_size > 1 ? 1 : task->core_count);
    supply(writer, "OMP_NUM_THREADS", threads);
    set(writer, "DISTSPAWN_DETERMINISTIC", launch->options->deterministic ? "1" : NULL);
    if (launch->options->deterministic) {
        set_default(writer, "CUBLAS_WORKSPACE_CONFIG", ":4096:8");
        set_default(writer, "NCCL_ALGO", "Ring");
        set_default(writer, "NCCL_PROTO", "Simple");
    }
}

/* Without this, JAX would use only the device numbered SLURM_LOCALID. */
static void export_for_jax(struct writer *writer, const struct launch *launch)
{
    char ordinals[ORDINALS_MAX];

    if (launch->placement->gpu_count > 0) {
        set(writer, "JAX_LOCAL_DEVICE_IDS", NULL);
        supply(writer, "JAX_LOCAL_DEVICE_IDS", format_ordinals(ordinals, launch));
    }
}

/* What Python has buffered is lost when a rank is ended. An empty value keeps the buffer. */
static void export_for_python(struct writer *writer, const struct launch *launch)
{
    if (!launch->has_terminal && !writer->env->get(writer->env, "PYTHONUNBUFFERED"))
        set(writer, "PYTHONUNBUFFERED", "1");
}

int export_task(const struct launch *launch, const struct env *env)
{
    struct writer writer = {env, 0};

    clear_inherited(&writer);
    export_ranks(&writer, launch);
    export_network(&writer, launch);
    export_ras_address(&writer, launch);
    export_resources(&writer, launch);
    export_for_jax(&writer, launch);
    export_for_python(&writer, launch);
    return writer.rc;
}

void export_describe(const struct launch *launch)
{
    const struct placement *task = launch->placement;
    char ordinals[ORDINALS_MAX];

    dprintf(STDERR_FILENO,
            "distspawn: rank %d of %d on %s: GPU %s, CPUs %s, NUMA %s, master %s:%d\n",
            launch->rank, launch->size, launch->node,
            task->gpu_count ? format_ordinals(ordinals, launch) : "none", IDSET_TEXT(&task->cpus),
            IDSET_TEXT(&task->numa), launch->master, launch->attempt->ports[PORT_MASTER]);
}
