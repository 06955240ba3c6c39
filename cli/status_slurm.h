/*
 * `distspawn status` from a login node. It uses Slurm's commands, so it needs no library of Slurm's
 * and no login on a node: squeue finds the step, and srun starts this program beside its ranks.
 * Slurm lets only the job's owner do that.
 */
#pragma once

#include "base/buffer.h"
#include "status_local.h"

/* The lines with which the program on the node frames its output. */
#define MARK_STARTED "distspawn status: started\n"
#define MARK_ANSWER "distspawn status: answer\n"
#define MARK_ERROR "distspawn status: error\n"
#define MARK_ABSENT "distspawn status: absent\n"
#define MARK_END "distspawn status: end\n"

/* A job or a step, as squeue lists it. */
struct queue_entry {
    char id[JOB_NAME_MAX];    /* a job's own number, or a step's part after the dot */
    char shown[JOB_NAME_MAX]; /* such as 12_3 or 12+0.1 */
    char name[64];
    bool is_suspended;
    int last_component; /* of a heterogeneous job, whose components have the following numbers */
    char nodes[1024];
};

struct queue {
    int count;
    struct queue_entry *entries;
    struct buffer memory;
};

/* The user's running jobs. -ENOENT where Slurm is not installed. */
int queue_list_jobs(struct queue *queue, double seconds);

/* The job's numbered steps, and its batch script. */
int queue_list_steps(struct queue *queue, const struct queue_entry *job);

/* Appends the answer of a step, by way of one of its nodes. */
int queue_ask_step(const struct queue_entry *job, const struct queue_entry *step, bool wants_json,
                   struct buffer *answer);
