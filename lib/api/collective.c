/* The public collectives. They check the arguments, and pass the call to the communicator. */
#include "api/job.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "api/private.h"
#include "boot/rendezvous.h"
#include "coll/allreduce.h"

#define REPLICAS_MAX 1024

#define refuse(ds, code, format, ...) \
    error_set(code, "rank %d: " format, (ds)->rank_info.rank, __VA_ARGS__)

/*
 * A call is counted even if it is then refused. Otherwise this rank's next call could be matched
 * with the other ranks' current one.
 */
static inline int begin(distspawn_t *ds, struct call *call, enum distspawn_scope scope)
{
    if (!ds)
        return error_set(EINVAL, "the handle is NULL; call distspawn_init first");
    if (ds->failure || ds->comm.node.interrupted)
        return distspawn_private_check(ds);
    if ((unsigned)scope > DISTSPAWN_WORLD)
        return job_check_scope(scope);
    call->scope = scope;
    call->number = ++ds->calls[scope];
    return 0;
}

static inline int end(distspawn_t *ds, int rc)
{
    counter_mark(&ds->counter, false);
    return rc < 0 ? job_fail(ds, rc) : 0;
}

/* Makes a call that may wait for other ranks. */
#define RUN(ds, call) (counter_mark(&(ds)->counter, true), end(ds, call))

static inline int scope_size(const distspawn_t *ds, const struct call *call)
{
    if (call->scope == DISTSPAWN_TASK)
        return 1;
    return call->scope == DISTSPAWN_NODE ? ds->comm.node.size : ds->rank_info.size;
}

static inline int check_array(const distspawn_t *ds, const void *array, size_t count, size_t size)
{
    size_t bytes;

    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX)
        return refuse(ds, EOVERFLOW, "a count of %zu overflows the size of an array", count);
    if (!array && bytes > 0)
        return refuse(ds, EINVAL, "a buffer of %zu bytes is NULL", bytes);
    return 0;
}

static inline bool overlap(const void *a, const void *b, size_t bytes)
{
    return (uintptr_t)a - (uintptr_t)b < bytes || (uintptr_t)b - (uintptr_t)a < bytes;
}

int distspawn_barrier(distspawn_t *ds, enum distspawn_scope scope)
{
    struct call call = {.kind = CALL_BARRIER};
    int rc = begin(ds, &call, scope);

    if (rc < 0 || scope_size(ds, &call) == 1)
        return rc;
    return RUN(ds, comm_barrier(&ds->comm, &call));
}

int distspawn_broadcast(distspawn_t *ds, enum distspawn_scope scope, void *buffer, size_t bytes,
                        int root)
{
    struct call call = {.kind = CALL_BROADCAST, .count = bytes, .root = root};
    int rc = begin(ds, &call, scope);

    if (rc < 0 || (rc = check_array(ds, buffer, bytes, 1)) < 0)
        return rc;
    if (root < 0 || root >= scope_size(ds, &call))
        return refuse(ds, EINVAL, "root %d is not among the scope's %d ranks", root,
                      scope_size(ds, &call));
    return scope_size(ds, &call) == 1 ? 0 : RUN(ds, comm_broadcast(&ds->comm, &call, buffer));
}

int distspawn_private_share(distspawn_t *ds, enum distspawn_scope scope, void *buffer, size_t bytes)
{
    struct call call = {.kind = CALL_SHARE, .count = bytes};
    int rc = begin(ds, &call, scope);

    if (rc < 0 || (rc = check_array(ds, buffer, bytes, 1)) < 0 || scope_size(ds, &call) == 1)
        return rc;
    if (scope != DISTSPAWN_WORLD || ds->rank_info.settings.rendezvous != RENDEZVOUS_PMIX)
        return RUN(ds, comm_broadcast(&ds->comm, &call, buffer));
    /*
     * A PMIx fence would only wait for a dead or late rank, so a barrier finds such a rank first.
     */
    counter_mark(&ds->counter, true);
    rc = comm_barrier(&ds->comm, &call);
    return end(ds, rc < 0 ? rc : pmix_broadcast(&ds->rank_info, buffer, bytes));
}

int distspawn_allgather(distspawn_t *ds, enum distspawn_scope scope, const void *mine, void *all,
                        size_t bytes)
{
    struct call call = {.kind = CALL_ALLGATHER, .count = bytes};
    int rc = begin(ds, &call, scope);

    if (rc < 0 || (rc = check_array(ds, all, bytes, scope_size(ds, &call))) < 0 ||
        (rc = check_array(ds, mine, bytes, 1)) < 0)
        return rc;

    uintptr_t offset = (uintptr_t)mine - (uintptr_t)all;
    if ((offset < bytes * scope_size(ds, &call) || overlap(mine, all, bytes)) &&
        offset != bytes * distspawn_rank(ds, scope))
        return refuse(ds, EINVAL, "%s", "mine overlaps all, and is not this rank's slot in it");
    if (scope_size(ds, &call) > 1)
        return RUN(ds, comm_allgather(&ds->comm, &call, mine, all, ds->rank_info.size));
    if (bytes > 0)
        memmove(all, mine, bytes);
    return 0;
}

static inline int describe_reduction(const distspawn_t *ds, struct call *call,
                                     enum distspawn_type type, enum distspawn_op op)
{
    if ((unsigned)type > DISTSPAWN_I64)
        return refuse(ds, EINVAL, "%d is no type", type);
    if ((unsigned)op > DISTSPAWN_MAX)
        return refuse(ds, EINVAL, "%d is no operation", op);
    if (op == DISTSPAWN_MEAN && (type == DISTSPAWN_I32 || type == DISTSPAWN_I64))
        return refuse(ds, EINVAL, "%s", "the MEAN of integers is no integer; use SUM and divide");
    call->type = type;
    call->op = op;
    return 0;
}

int distspawn_private_check_reduction(const distspawn_t *ds, const void *buffer, size_t count,
                                      enum distspawn_type type, enum distspawn_op op)
{
    int rc = describe_reduction(ds, &(struct call){0}, type, op);

    return rc < 0 ? rc : check_array(ds, buffer, count, type_size(type));
}

int distspawn_private_agree(distspawn_t *ds, enum distspawn_scope scope, size_t count,
                            enum distspawn_type type, enum distspawn_op op)
{
    struct call call = {.kind = CALL_STAGED, .count = count, .type = type, .op = op};
    int rc = begin(ds, &call, scope);

    return rc < 0 || scope_size(ds, &call) == 1 ? rc : RUN(ds, comm_barrier(&ds->comm, &call));
}

static inline int reduce(distspawn_t *ds, struct call *call, const void *const in[],
                         void *const out[])
{
    if (scope_size(ds, call) > 1)
        return RUN(ds, comm_allreduce(&ds->comm, call, in, out));
    task_allreduce(call, in, out);
    return 0;
}

int distspawn_allreduce(distspawn_t *ds, enum distspawn_scope scope, const void *in, void *out,
                        size_t count, enum distspawn_type type, enum distspawn_op op)
{
    struct call call = {.kind = CALL_ALLREDUCE, .count = count, .weight = 1};
    int rc = begin(ds, &call, scope);

    if (rc < 0 || (rc = describe_reduction(ds, &call, type, op)) < 0 ||
        (rc = check_array(ds, in, count, type_size(type))) < 0 ||
        (rc = check_array(ds, out, count, type_size(type))) < 0)
        return rc;
    if (in != out && overlap(in, out, count * type_size(type)))
        return refuse(ds, EINVAL, "%s", "in and out overlap without being the same");
    return reduce(ds, &call, &in, &out);
}

int distspawn_allreduce_replicas(distspawn_t *ds, enum distspawn_scope scope,
                                 void *const replicas[], int nreplicas, size_t count,
                                 enum distspawn_type type, enum distspawn_op op)
{
    struct call call = {.kind = CALL_REPLICAS, .count = count, .weight = nreplicas};
    int rc = begin(ds, &call, scope);

    if (rc < 0 || (rc = describe_reduction(ds, &call, type, op)) < 0)
        return rc;
    if (!replicas || nreplicas < 1 || nreplicas > REPLICAS_MAX)
        return refuse(ds, EINVAL, "a task needs an array of 1 to %d replicas, not %d", REPLICAS_MAX,
                      replicas ? nreplicas : 0);
    for (int i = 0; i < nreplicas; i++) {
        if ((rc = check_array(ds, replicas[i], count, type_size(type))) < 0)
            return rc;
        for (int j = 0; j < i; j++)
            if (overlap(replicas[i], replicas[j], count * type_size(type)))
                return refuse(ds, EINVAL, "replicas %d and %d overlap", j, i);
    }
    return reduce(ds, &call, (const void *const *)replicas, replicas);
}

int distspawn_weighted_mean(distspawn_t *ds, enum distspawn_scope scope, double *values,
                            size_t count, double weight)
{
    /* The weight is summed as one more value. */
    struct call call = {
        .kind = CALL_WEIGHTED_MEAN, .count = count + 1, .type = DISTSPAWN_F64, .weight = 1};
    int rc = begin(ds, &call, scope);

    if (rc < 0 || (rc = check_array(ds, values, count, sizeof *values)) < 0)
        return rc;
    if (!isfinite(weight) || weight < 0)
        return refuse(ds, EINVAL, "a weight must be finite and not negative, unlike %g", weight);

    double *sums = calloc(count + 1, sizeof *sums);
    if (!sums)
        return end(ds, error_no_memory());
    for (size_t i = 0; i < count && weight > 0; i++)
        sums[i] = values[i] * weight;
    sums[count] = weight;
    rc = reduce(ds, &call, (const void *[]){sums}, (void *[]){sums});
    if (rc == 0 && sums[count] == 0)
        rc = refuse(ds, EDOM, "%s", "every rank's weight is 0, so there is no mean");
    for (size_t i = 0; rc == 0 && i < count; i++)
        values[i] = sums[i] / sums[count];
    free(sums);
    return rc;
}
