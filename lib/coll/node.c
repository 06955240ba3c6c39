/* Waiting for the node's other ranks: spin, then yield, then sleep and look for the dead. */
#include "coll/node.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>

#include "base/futex.h"
#include "base/text.h"

#define SPINS_MIN 2
#define SPINS_MAX 128
#define YIELD_SECONDS 300e-6
#define SLEEP_SECONDS 0.1   /* between looks for a dead rank */
#define HEARTBEAT_SECONDS 1 /* after which the leader itself counts as stalled */

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* The first rank from this one on that has not reached our step, or the node's size. */
static inline int first_missing(const struct node *node, int id)
{
    while (id < node->size &&
           (id == node->me || atomic_load_explicit(&node_flag(node, id, node->step)->step,
                                                   memory_order_acquire) == (unsigned)node->step))
        id++;
    return id;
}

static bool is_gone(const struct node *node, int id)
{
    struct flock life = {.l_type = F_WRLCK, .l_start = id, .l_len = 1};

    return id != node->me && node->segment->slots[id].joined &&
           fcntl(node->memory, F_GETLK, &life) == 0 && life.l_type == F_UNLCK;
}

int node_check(const struct node *node, bool needs_all)
{
    const struct node_segment *segment = node->segment;
    int gone = 0;

    while (gone < node->size &&
           (!is_gone(node, gone) || (!needs_all && segment->slots[gone].finished)))
        gone++;
    /* Read afterwards: a rank that fails says why, and then leaves. */
    if (segment->failure < 0)
        return error_set(-segment->failure, "%.*s", ERROR_MAX, segment->message);
    if (node->interrupted)
        return error_set(EINTR, "rank %d on %s was interrupted", node->peer_info->ranks[node->me],
                         node->peer_info->head.name);
    if (gone < node->size)
        return error_set(ECONNRESET, "rank %d on %s has died or left the job",
                         node->peer_info->ranks[gone], node->peer_info->head.name);
    return 0;
}

int node_watch(struct node *node)
{
    node->segment->heartbeat = clock_now();
    return node_check(node, true);
}

static int sleep_until_all_arrive(struct node *node, int missing, double deadline)
{
    struct node_segment *segment = node->segment;

    for (bool slept = false;; slept = true) {
        int rc = slept || segment->failure ? node_check(node, true) : 0;

        segment->sleepers = 1;
        atomic_thread_fence(memory_order_seq_cst);
        /* Checked last, as a rank may have left just because it had finished. */
        if ((missing = first_missing(node, missing)) == node->size)
            return 0;
        if (rc < 0)
            return rc;
        /* A leader that is waiting for other nodes will know better whom to blame. */
        if (clock_now() > MAX(deadline, missing == 0 ? segment->heartbeat + HEARTBEAT_SECONDS : 0))
            return error_set(ETIMEDOUT, "rank %d on %s did not take part within the timeout",
                             node->peer_info->ranks[missing], node->peer_info->head.name);
        futex_wait(&segment->sleepers, 1, SLEEP_SECONDS);
        if (first_missing(node, missing) == node->size)
            return 0;
    }
}

static int wait_slowly(struct node *node, int missing)
{
    double start = clock_now();

    do {
        sched_yield();
        if ((missing = first_missing(node, missing)) == node->size)
            return 0;
    } while (clock_now() - start < YIELD_SECONDS);
    return sleep_until_all_arrive(node, missing, start + node->timeout);
}

/* Spinning only delays a rank that needs our core, so we spin less when it has not been paying. */
static inline int wait_for_all(struct node *node)
{
    int missing = first_missing(node, 0);

    for (int spins = 0; missing < node->size; spins++) {
        if (spins == node->spins) {
            node->spins = MAX(SPINS_MIN, node->spins / 2);
            return wait_slowly(node, missing);
        }
        cpu_relax();
        if ((missing = first_missing(node, missing)) == node->size)
            node->spins = MIN(SPINS_MAX, node->spins * 2);
    }
    return 0;
}

static void wake_sleepers(struct node_segment *segment)
{
    /* Either we see the sleeper's mark, or it has seen our flag. */
    atomic_thread_fence(memory_order_seq_cst);
    if (atomic_load_explicit(&segment->sleepers, memory_order_relaxed) &&
        atomic_exchange(&segment->sleepers, 0))
        futex_wake(&segment->sleepers);
}

int node_sync(struct node *node, const struct call *call)
{
    struct node_flag *mine = node_flag(node, node->me, ++node->step);

    if (call)
        mine->call = *call;
    atomic_store_explicit(&mine->step, (unsigned)node->step, memory_order_release);

    /* Sleepers wait for everyone, so waking them can be left until we have seen everyone. */
    int rc = wait_for_all(node);
    if (rc < 0)
        return rc;
    wake_sleepers(node->segment);
    for (int id = 0; call && id < node->size; id++) {
        const struct call *theirs = &node_flag(node, id, node->step)->call;

        if (id != node->me && !call_matches(call, theirs))
            return call_mismatch(node->peer_info->ranks[node->me], call, node->peer_info->ranks[id],
                                 theirs);
    }
    return 0;
}

void node_fail(struct node *node, int rc)
{
    struct node_segment *segment = node->segment;

    if (!segment || atomic_exchange(&segment->failing, true))
        return;
    text_copy(segment->message, sizeof segment->message, error_text());
    segment->failure = rc;
    wake_sleepers(segment);
}
