/*
 * The supervisor is the workers' parent, and runs as the user. It relays their output, delivers
 * signals, tells the coordinator how each has ended, and carries out its orders. Under srun each
 * task has one, with one worker; under distspawn run and distspawn_spawn each node has one.
 *
 * The caller forks the workers, runs the event loop, and decides when to exit. At rest there are no
 * timers, so nothing wakes.
 *
 *   supervisor.c           the link to the coordinator, exits and signals
 *   supervisor_ending.c    TERM and KILL for the workers and their descendants
 *   supervisor_evidence.c  the workers' notices, out-of-memory kills and progress
 */
#pragma once

#include <limits.h>

#include "control/oom.h"
#include "control/output.h"
#include "control/protocol.h"
#include "control/signals.h"
#include "net/link.h"

/*
 * A failure is reported this late. If a signal to the whole job caused it, ours has come by then,
 * and a filter such as `2> >(tee log)` has passed on the last lines.
 */
#define REPORT_DELAY_MS 100

struct supervisor_settings {
    int first_rank, worker_count, job_size;
    int kill_after,
        signalled_kill_after; /* seconds; the second holds after a signal from outside */
    int report_delay_ms;
    int route; /* an enum signal_route */
    char node[HOST_MAX];
    char log_folder[PATH_MAX]; /* empty without logs= */
    /* The supervisor takes ownership of these descriptors, any of which may be -1. */
    int link, notices;
    struct oom_source oom;
};

struct worker {
    pid_t pid;        /* 0 once it has exited */
    const char *note; /* where the worker may say why it failed; may be NULL */
    struct capture capture;
    int status, peer_loss;
    double report_time; /* NEVER except between its exit and the report of that */
    bool was_ended, is_reported, is_held, is_released;
    int rendezvous_count;
    int explained_code; /* from a NOTICE_VERDICT */
};

struct supervisor {
    struct supervisor_settings settings;
    struct loop *loop;
    struct worker *workers;
    int running, reported;
    bool has_children; /* workers, or what they have left behind */
    struct output output;
    struct link link;
    bool has_warned;
    void (*warn)(const char *text); /* used if there is no coordinator; may be NULL */

    /* From ORDER_FINISH. */
    bool is_finished;
    int carrier;
    struct verdict verdict;

    struct watch signals;
    struct signal_filter filter;
    int signal; /* the last from outside */
    double signal_time;
    bool was_broadcast;  /* it went to every process, and not only through us */
    bool is_interrupted; /* by INT or TERM, with no worker left to take it */

    struct {
        double kill_time; /* NEVER until it has begun */
        double next_kill_time;
        int kills;
        bool must_scan, has_given_up;
        struct buffer signalled, spared; /* of pid_t */
    } ending;

    struct {
        struct watch notices, oom;
        long oom_kills;
        double oom_time;
        double sample_time;
        long long io_bytes;
        int idle_samples;
    } evidence;
};

/* The signals must be blocked already. */
int supervisor_open(struct supervisor *supervisor, struct loop *loop,
                    const struct supervisor_settings *settings, const sigset_t *signals);

/* Takes ownership of the readers. A pid of 0 means that the worker could not be started. */
void supervisor_add_worker(struct supervisor *supervisor, int id, pid_t pid,
                           const int readers[STREAMS], bool is_shown, const char *note);

/* Call after events, and at the time that it returns. */
double supervisor_tick(struct supervisor *supervisor);

/* Waits for events until the deadline, and handles those that are ready. */
void supervisor_wait(struct supervisor *supervisor, double deadline);

/* Sends an event about one worker, or about each if id is -1. */
void supervisor_tell(struct supervisor *supervisor, int id, enum event_type type, int value);

/* Begins to end the workers and their descendants. It does nothing the second time. */
void supervisor_end(struct supervisor *supervisor);

static inline bool supervisor_is_ending(const struct supervisor *supervisor)
{
    return !isinf(supervisor->ending.kill_time);
}

/* The rest is for the supervisor's own files. */
double supervisor_tick_ending(struct supervisor *supervisor, double now);
void supervisor_record_exit(struct supervisor *supervisor, int id, int status);
void supervisor_open_evidence(struct supervisor *supervisor);
void supervisor_describe_exit(struct supervisor *supervisor, int id, struct rank_exit *exit);
double supervisor_tick_progress(struct supervisor *supervisor, double now);
