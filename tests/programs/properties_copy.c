/* The trials of the calls that move bytes. */
#include "properties.h"

#define MESSAGES 3
#define RANKS_MAX 1024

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

void try_broadcast(const struct trial *trial)
{
    int root = (int)(trial->seed % trial->size);
    size_t bytes = trial->count * size_of(trial->type) + trial->seed % 2;
    char *buffer = allocate(trial, bytes, 0);

    fill_bytes(trial, buffer, bytes, trial->me);
    EXPECT(distspawn_broadcast(trial->ds, trial->scope, buffer, bytes, root) == 0);
    check_bytes(trial, buffer, bytes, root);
    release(buffer, bytes);
}

void try_allgather(const struct trial *trial)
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

/* The trial for the bytes between two members. They are often none, or few. */
static struct trial between(const struct trial *trial, int from, int to, int tag)
{
    struct trial pair = *trial;

    pair.seed = noise(trial, from, (uint64_t)to * MESSAGES + tag);
    pair.count = pair.seed % 4 ? pair.seed / 4 % (trial->count * 2 / trial->size + 2) : 0;
    return pair;
}

void try_alltoall(const struct trial *trial)
{
    size_t in_bytes[RANKS_MAX], out_bytes[RANKS_MAX], in_total = 0, out_total = 0;

    EXPECT(trial->size <= RANKS_MAX);
    for (int i = 0; i < trial->size; i++) {
        in_total += in_bytes[i] = between(trial, trial->me, i, 0).count;
        out_total += out_bytes[i] = between(trial, i, trial->me, 0).count;
    }

    char *in = allocate(trial, in_total, 0), *out = allocate(trial, out_total, 1), *next = in;
    for (int i = 0; i < trial->size; next += in_bytes[i++]) {
        struct trial pair = between(trial, trial->me, i, 0);

        fill_bytes(&pair, next, pair.count, trial->me);
    }
    EXPECT(distspawn_alltoall(trial->ds, trial->scope, in, in_bytes, out, out_bytes) == 0);
    next = out;
    for (int i = 0; i < trial->size; next += out_bytes[i++]) {
        struct trial pair = between(trial, i, trial->me, 0);

        check_bytes(&pair, next, pair.count, i);
    }
    release(in, in_total);
    release(out, out_total);
}

/*
 * Every rank sends before it receives. Messages 0 and 2 have one tag, and must keep their order;
 * message 1 has another, and is received first.
 */
void try_messages(const struct trial *trial)
{
    int shift = (int)(trial->seed % trial->size), to = (trial->me + shift) % trial->size,
        from = (trial->me + trial->size - shift) % trial->size, tag = (int)(trial->seed >> 35) * 2;

    for (int i = 0; i < MESSAGES; i++) {
        struct trial pair = between(trial, trial->me, to, i);
        char *buffer = allocate(trial, pair.count, 0);

        fill_bytes(&pair, buffer, pair.count, trial->me);
        EXPECT(distspawn_send(trial->ds, buffer, pair.count, to, tag + i % 2) == 0);
        release(buffer, pair.count);
    }
    for (const int *i = (const int[]){1, 0, 2, -1}; *i >= 0; i++) {
        struct trial pair = between(trial, from, trial->me, *i);
        char *buffer = allocate(trial, pair.count, 0);

        EXPECT(distspawn_receive(trial->ds, buffer, pair.count,
                                 pair.seed >> 63 ? DISTSPAWN_ANY_RANK : from,
                                 tag + *i % 2) == from);
        check_bytes(&pair, buffer, pair.count, from);
        release(buffer, pair.count);
    }
}
