/* What the trials of the program `properties` share. Any rank can work out any other's input. */
#pragma once

#include "expect.h"
#include "reference.h"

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
    int *members; /* the job's rank for each of the scope's */
};

/* Of every result so far, to compare with another run's. */
extern uint64_t digest;

typedef void property(const struct trial *trial);
property try_allreduce, try_reduce_scatter, try_weighted_mean;
property try_broadcast, try_allgather, try_alltoall, try_messages;

static inline uint64_t noise(const struct trial *trial, int rank, uint64_t index)
{
    return mix(trial->seed + ((uint64_t)rank << 40) + index);
}

/* At an address that differs between ranks, often unaligned, with a canary on either side. */
static inline char *allocate(const struct trial *trial, size_t bytes, int which)
{
    uint64_t luck = noise(trial, trial->members[trial->me], ~(uint64_t)which);
    size_t offset = luck % 2 ? 2 + luck / 2 % 62 : 16;
    char *block = malloc(offset + bytes + 1);

    EXPECT(block);
    memset(block, CANARY, offset + bytes + 1);
    block[offset - 2] = (char)offset;
    return block + offset;
}

static inline void release(char *array, size_t bytes)
{
    EXPECT(array[-1] == CANARY && array[bytes] == CANARY);
    free(array - array[-2]);
}
