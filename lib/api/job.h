/* The handle behind distspawn_t. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "boot/rank_info.h"
#include "coll/communicator.h"
#include "control/counter.h"
#include "topo/driver.h"

struct distspawn {
    struct communicator comm; /* unused in a job of one rank */
    uint32_t calls[DISTSPAWN_WORLD + 1];
    struct counter counter;
    int failure; /* of a collective; every later one repeats it */
    char failure_text[ERROR_MAX];
    pid_t owner;
    atomic_int references; /* the caller's, and one for each NCCL handle */
    pthread_mutex_t lock;  /* keeps a watchdog thread out while the node or the network is closed */
    int gpu_count, gpus[GPUS_MAX];
    struct rank_info rank_info;
};

/* Ends the handle's collectives, and has the other ranks fail with the current error. Gives rc. */
int job_fail(distspawn_t *ds, int rc);

int job_check_scope(enum distspawn_scope scope);
