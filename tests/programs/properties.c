/*
 * properties SEED ROUNDS [LARGEST]: makes random collective calls and checks each against a serial
 * reference. Any rank can work out any other's input. Rank 0 prints a digest of all its results.
 */
#include <inttypes.h>

#include "expect.h"
#include "reference.h"

#define REPLICAS_MAX 3
#define CANARY 0x5a

struct trial {
    distspawn_t *ds;
    uint64_t seed;
    enum distspawn_scope scope;
    enum distspawn_type type;
    enum distspawn_op op;
    size_t count;
    bool replicated;
    int size, me;
    int *members; /* the world's rank for each of the scope's */
};

static uint64_t digest;

static uint64_t hash(const void *data, size_t size)
{
    uint64_t sum = size;

    for (size_t i = 0; i < size; i++)
        sum = sum * 0x100000001b3 + ((const unsigned char *)data)[i];
    return sum;
}

static uint64_t noise(const struct trial *trial, int rank, uint64_t index)
{
    return mix(trial->seed + ((uint64_t)rank << 40) + index);
}

/* At an address that differs between ranks, often unaligned, with a canary on either side. */
static char *allocate(const struct trial *trial, size_t bytes, int which)
{
    uint64_t luck = noise(trial, trial->members[trial->me], ~(uint64_t)which);
    size_t offset = luck % 2 ? 2 + luck / 2 % 62 : 16;
    char *block = malloc(offset + bytes + 1);

    EXPECT(block);
    memset(block, CANARY, offset + bytes + 1);
    block[offset - 2] = (char)offset;
    return block + offset;
}

static void release(char *array, size_t bytes)
{
    EXPECT(array[-1] == CANARY && array[bytes] == CANARY);
    free(array - array[-2]);
}

static int replicas_of(const struct trial *trial, int rank)
{
    return trial->replicated ? 1 + (int)(noise(trial, rank, UINT32_MAX) % REPLICAS_MAX) : 1;
}

/* Exact in its type. Sums of F32 and F64 round, so that their order shows in the bits. */
static double input(const struct trial *trial, int rank, int replica, size_t index)
{
    static const double specials[] = {NAN, INFINITY, -INFINITY};
    uint64_t luck = noise(trial, rank, index * REPLICAS_MAX + replica);
    double small = (double)(luck % 255) - 127;

    if (is_integer(trial->type))
        return small * (trial->type == DISTSPAWN_I64 ? 0x1p33 : 1) + (double)(luck >> 60);
    if ((luck >> 8) % ((uint64_t)200 * trial->size) == 0)
        return specials[(luck >> 32) % 3];
    if (size_of(trial->type) == 2)
        return small / (double)(1 << (luck >> 62));
    return trial->type == DISTSPAWN_F32 ? (float)(small / 7) : small / 7;
}

static void check_element(const struct trial *trial, const char *result, size_t index)
{
    double want = 0, got = read_element(result, index, trial->type);
    int terms = 0;

    for (int i = 0; i < trial->size; i++) {
        for (int replica = 0; replica < replicas_of(trial, trial->members[i]); replica++) {
            double value = input(trial, trial->members[i], replica, index);

            want = terms++ ? combine(want, value, trial->op) : value;
        }
    }

    double slack = 0;
    if (trial->op == DISTSPAWN_MEAN)
        want /= terms;
    if (size_of(trial->type) == 2) /* exact as F32, and then rounded once */
        want = decode_half(encode_half((float)want, trial->type), trial->type);
    else if (!is_integer(trial->type) && trial->op <= DISTSPAWN_MEAN)
        slack = ldexp(20.0 * terms * (trial->op == DISTSPAWN_SUM ? terms : 2),
                      -precision_of(trial->type));
    if (!(got == want || fabs(got - want) <= slack || (isnan(got) && isnan(want)))) {
        fprintf(stderr, "scope %d type %d op %d count %zu: element %zu is %a, not %a\n",
                trial->scope, trial->type, trial->op, trial->count, index, got, want);
        exit(99);
    }
}

static void check_same_everywhere(const struct trial *trial, const void *result, size_t bytes)
{
    uint64_t mine = hash(result, bytes), first = mine;

    EXPECT(distspawn_broadcast(trial->ds, trial->scope, &first, sizeof first, 0) == 0);
    EXPECT(first == mine);
    digest = mix(digest + mine);
}

static void try_allreduce(const struct trial *trial)
{
    int rank = trial->members[trial->me], replicas = replicas_of(trial, rank);
    size_t bytes = trial->count * size_of(trial->type);
    void *in[REPLICAS_MAX] = {0};

    for (int replica = 0; replica < replicas; replica++) {
        in[replica] = allocate(trial, bytes, replica);
        for (size_t i = 0; i < trial->count; i++)
            write_element(in[replica], i, trial->type, input(trial, rank, replica, i));
    }

    bool in_place = trial->replicated || noise(trial, rank, UINT32_MAX) % 2;
    char *out = in_place ? in[0] : allocate(trial, bytes, REPLICAS_MAX);
    uint64_t before = hash(in[0], bytes);
    if (trial->replicated)
        EXPECT(distspawn_allreduce_replicas(trial->ds, trial->scope, in, replicas, trial->count,
                                            trial->type, trial->op) == 0);
    else
        EXPECT(distspawn_allreduce(trial->ds, trial->scope, in[0], out, trial->count, trial->type,
                                   trial->op) == 0);

    /* The ranks share out the checking, which is sound because their bits are the same. */
    check_same_everywhere(trial, out, bytes);
    for (size_t i = trial->me; i < trial->count; i += trial->size)
        check_element(trial, out, i);
    for (int replica = 1; replica < replicas; replica++)
        EXPECT(memcmp(in[replica], out, bytes) == 0);
    if (!in_place) {
        EXPECT(hash(in[0], bytes) == before);
        release(out, bytes);
    }
    for (int replica = 0; replica < replicas; replica++)
        release(in[replica], bytes);
}

static void fill_bytes(const struct trial *trial, char *bytes, size_t count, int member)
{
    for (size_t i = 0; i < count; i++)
        bytes[i] = (char)noise(trial, trial->members[member], i);
}

static void check_bytes(const struct trial *trial, const char *bytes, size_t count, int member)
{
    for (size_t i = 0; i < count; i++)
        EXPECT(bytes[i] == (char)noise(trial, trial->members[member], i));
}

static void try_broadcast(const struct trial *trial)
{
    int root = (int)(trial->seed % trial->size);
    size_t bytes = trial->count * size_of(trial->type) + trial->seed % 2;
    char *buffer = allocate(trial, bytes, 0);

    fill_bytes(trial, buffer, bytes, trial->me);
    EXPECT(distspawn_broadcast(trial->ds, trial->scope, buffer, bytes, root) == 0);
    check_bytes(trial, buffer, bytes, root);
    release(buffer, bytes);
}

static void try_allgather(const struct trial *trial)
{
    size_t bytes = trial->count / (1 + trial->size / 4);
    char *all = allocate(trial, bytes * trial->size, 0), *own = allocate(trial, bytes, 1);
    char *mine = noise(trial, trial->me, 0) % 2 ? own : all + trial->me * bytes;

    fill_bytes(trial, mine, bytes, trial->me);
    EXPECT(distspawn_allgather(trial->ds, trial->scope, mine, all, bytes) == 0);
    for (int member = 0; member < trial->size; member++)
        check_bytes(trial, all + member * bytes, bytes, member);
    release(own, bytes);
    release(all, bytes * trial->size);
}

static void try_weighted_mean(const struct trial *trial)
{
    double value = 0, weight = 0, sum = 0, total = 0;

    for (int member = 0; member < trial->size; member++) {
        double batch = member ? (double)(noise(trial, trial->members[member], 0) % 4) : 5;
        double loss = (double)(noise(trial, trial->members[member], 1) % 100);

        sum += batch * loss;
        total += batch;
        if (member == trial->me) {
            value = batch > 0 ? loss : NAN;
            weight = batch;
        }
    }
    EXPECT(distspawn_weighted_mean(trial->ds, trial->scope, &value, 1, weight) == 0);
    EXPECT(value == sum / total);
}

/* Of every magnitude, and often within one of a power of two, where algorithms change. */
static size_t draw_count(uint64_t *state, int largest_power)
{
    size_t power = (size_t)1 << draw(state, largest_power + 1);

    return draw(state, 2) ? power - 1 + draw(state, 3) : power + draw(state, power);
}

static void try_something(distspawn_t *ds, int *const members[], uint64_t *state, int largest_power)
{
    struct trial trial = {.ds = ds, .seed = draw(state, UINT64_MAX)};
    uint64_t kind = draw(state, 10), scope = draw(state, 8);

    trial.scope = scope < 1 ? DISTSPAWN_TASK : scope < 4 ? DISTSPAWN_NODE : DISTSPAWN_WORLD;
    trial.type = draw(state, DISTSPAWN_I64 + 1);
    trial.op = draw(state, DISTSPAWN_MAX + 1);
    if (is_integer(trial.type) && trial.op == DISTSPAWN_MEAN)
        trial.op = DISTSPAWN_SUM;
    trial.count = draw_count(state, largest_power);
    trial.replicated = kind < 3;
    trial.size = distspawn_size(ds, trial.scope);
    trial.me = distspawn_rank(ds, trial.scope);
    trial.members = members[trial.scope];
    if (kind < 7)
        try_allreduce(&trial);
    else
        (kind == 7 ? try_broadcast : kind == 8 ? try_allgather : try_weighted_mean)(&trial);
}

int main(int argc, char **argv)
{
    uint64_t state = number(argv[1]);
    int *members[3];
    distspawn_t *ds;

    EXPECT(distspawn_init(&ds, "timeout=300") == 0);

    int rank = distspawn_rank(ds, DISTSPAWN_WORLD);
    for (enum distspawn_scope scope = 0; scope <= DISTSPAWN_WORLD; scope++) {
        EXPECT((members[scope] = calloc(distspawn_size(ds, scope), sizeof rank)));
        EXPECT(distspawn_allgather(ds, scope, &rank, members[scope], sizeof rank) == 0);
        EXPECT(members[scope][distspawn_rank(ds, scope)] == rank);
    }
    for (long round = number(argv[2]); round > 0; round--)
        try_something(ds, members, &state, argc > 3 ? (int)number(argv[3]) : 20);
    if (rank == 0)
        printf("%016" PRIx64 "\n", digest);
    for (int scope = 0; scope < 3; scope++)
        free(members[scope]);
    distspawn_finalize(ds);
    return 0;
}
