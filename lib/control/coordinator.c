#include "control/coordinator.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/text.h"
#include "control/blame.h"
#include "control/monitor.h"

/* After a plain failure, the other ranks have this long to print their own errors. */
#define SETTLE_SECONDS 1
/* When a whole step is killed, its supervisors vanish within this time of each other. */
#define VANISH_SECONDS 3
/* A rank in a container may be unable to tell its supervisor that it has reached the rendezvous. */
#define ABSENT_SECONDS 5
/* For a signal to reach all the nodes that it was sent to. */
#define SIGNAL_SPREAD_SECONDS 1
/* Past the KILL, before a supervisor counts as no longer answering. */
#define ANSWER_SECONDS 15
/* After a signal has ended some ranks, the rest may be idle for so long. */
#define IDLE_SECONDS 300

enum phase { RUNNING, STOPPING, FINISHED };

struct coordinator {
    struct coordinator_settings settings;
    enum phase phase;
    struct rank *ranks;
    int attached, exited;
    int running; /* attached ranks that have not exited */
    double signal_times[NSIG];
    int signal; /* from outside, once it has ended a rank */
    /* When supervisors last began to vanish. */
    double vanish_time;
    /* Timers, which are infinite while they are not set. */
    double stop_time, release_time, absent_time, spread_time, give_up_time;
    bool was_stopped, was_aborted, was_stalled;
    int carrier;
    struct monitor *monitor;
    struct finding finding; /* the monitor's, as it was when the job began to end */
    struct blame blame;
    struct verdict verdict;
};

struct coordinator *coordinator_create(const struct coordinator_settings *settings)
{
    struct coordinator *c = calloc(1, sizeof *c);

    if (!c || !(c->ranks = calloc(settings->size, sizeof *c->ranks))) {
        free(c);
        return NULL;
    }
    c->settings = *settings;

    struct monitor_settings watching = {settings->size, settings->hang_timeout, settings->hang_warn,
                                        c->ranks,       settings->issue,        settings->context};
    if (settings->keep_going && settings->hang_timeout) {
        watching.hang_warn =
            MIN(settings->hang_timeout, settings->hang_warn ? settings->hang_warn : INT_MAX);
        watching.hang_timeout = c->settings.hang_timeout = 0;
    }
    if (!(c->monitor = monitor_create(&watching))) {
        coordinator_destroy(c);
        return NULL;
    }
    c->stop_time = c->release_time = c->absent_time = c->spread_time = c->give_up_time = INFINITY;
    c->vanish_time = -INFINITY;
    for (int signal = 0; signal < NSIG; signal++)
        c->signal_times[signal] = -INFINITY;
    return c;
}

void coordinator_destroy(struct coordinator *c)
{
    if (!c)
        return;
    for (int rank = 0; rank < c->settings.size; rank++)
        free(c->ranks[rank].node);
    monitor_destroy(c->monitor);
    free(c->ranks);
    free(c);
}

const struct verdict *coordinator_verdict(const struct coordinator *c)
{
    return c->phase == FINISHED ? &c->verdict : NULL;
}

static void issue(struct coordinator *c, enum order_type type, int rank)
{
    c->settings.issue(c->settings.context,
                      &(struct order){type, rank, c->carrier, .verdict = &c->verdict});
}

/* Adds a rank to the counters, or with a sign of -1 takes it out, so that its state can change. */
static void count(struct coordinator *c, const struct rank *rank, int sign)
{
    c->attached += sign * rank->is_attached;
    c->exited += sign * rank->has_exited;
    c->running += sign * rank_is_running(rank);
}

/* The culprit's own task, unless it has gone or has nothing to show. */
static int choose_carrier(const struct coordinator *c)
{
    int culprit = c->verdict.rank;

    if (culprit >= 0 && c->ranks[culprit].is_attached && c->ranks[culprit].has_exited)
        return culprit;
    if (culprit >= 0 && c->verdict.exit.status != 0 && c->verdict.cause != CAUSE_HUNG &&
        c->verdict.cause != CAUSE_STALLED)
        return -1; /* Slurm has its status already */
    for (int rank = 0; rank < c->settings.size; rank++)
        if (c->ranks[rank].is_attached && c->ranks[rank].has_exited)
            return rank;
    return -1;
}

static void add_picture(struct verdict *verdict, const struct finding *finding)
{
    bool is_unexplained =
        verdict->cause == CAUSE_HUNG ||
        (verdict->cause == CAUSE_FAILED && verdict->exit.peer_loss == PEER_LOSS_CERTAIN);

    if (verdict->cause == CAUSE_STALLED || (verdict->signal && !verdict_has_culprit(verdict) &&
                                            finding->hung_seconds >= LIMIT_HANG_SECONDS))
        verdict->hung_seconds = finding->hung_seconds;
    if (verdict->hung_seconds || (is_unexplained && finding->is_after_victims))
        text_copy(verdict->picture, sizeof verdict->picture, finding->picture);
}

static void finish(struct coordinator *c)
{
    if (c->was_aborted)
        c->verdict = (struct verdict){.cause = CAUSE_ERROR, .exit_code = 1, .rank = -1};
    else
        blame_choose(&c->blame, c->signal, c->settings.size, &c->verdict);
    if (c->was_stalled && c->verdict.cause <= CAUSE_SIGNAL)
        c->verdict.cause = CAUSE_STALLED_AFTER_SIGNAL;
    add_picture(&c->verdict, &c->finding);
    c->phase = FINISHED;
    c->carrier = choose_carrier(c);
    issue(c, ORDER_FINISH, ALL_RANKS);
}

static void keep_finding(struct coordinator *c, double now)
{
    const struct finding *finding = monitor_finding(c->monitor);

    if (c->signal)
        return;
    c->finding = *finding;
    if (c->blame.has_stalled ? finding->suspects > 0
                             : finding->is_after_victims && finding->suspects == 1) {
        struct event event = {.rank = finding->rank};

        text_copy(event.node, sizeof event.node, rank_node(&c->ranks[event.rank]));
        blame_add(&c->blame, SUSPECT_HUNG, &event, now);
    }
}

static void stop(struct coordinator *c, double now)
{
    keep_finding(c, now);
    c->phase = STOPPING;
    c->was_stopped = true;
    c->give_up_time = now + c->settings.kill_after + ANSWER_SECONDS;
    issue(c, ORDER_STOP, ALL_RANKS);
    if (c->settings.is_step && c->running + c->exited < c->settings.size)
        issue(c, ORDER_END_STEP, ALL_RANKS);
}

/*
 * Slurm has killed the whole step, for the user or because an MPI rank died. Only a failure that
 * came before that can be a cause, and not one of several deaths by the same KILL.
 */
static void finish_killed_step(struct coordinator *c, double kill_time)
{
    struct blame *blame = &c->blame;

    keep_finding(c, kill_time);
    blame->suspects[SUSPECT_LOST].count = 0;
    if (blame_time(blame, SUSPECT_FAILED) > kill_time || blame->killed > 1) {
        blame->suspects[SUSPECT_FAILED].count = 0;
        c->signal = c->signal ? c->signal : SIGKILL;
    }
    finish(c);
}

/* The latest signal from outside that accounts for the status, or for anything if that is -1. */
static int find_signal(const struct coordinator *c, int status, double now)
{
    int found = 0;

    for (int signal = 1; signal < NSIG; signal++)
        if (c->signal_times[signal] > MAX(now - SIGNAL_EXPLAINS_SECONDS, c->signal_times[found]) &&
            (status < 0 || signal_explains(signal, status)))
            found = signal;
    return found;
}

static void let_others_finish(struct coordinator *c, int signal, double now)
{
    if (c->signal || c->phase != RUNNING)
        return;
    keep_finding(c, now);
    c->signal = signal;
    monitor_after_signal(c->monitor);
    if (!c->settings.keep_going && !c->settings.signals_reach_all)
        c->spread_time = now + SIGNAL_SPREAD_SECONDS;
}

static void on_joined(struct coordinator *c, struct rank *rank, const struct event *event)
{
    if (rank->node || rank->has_exited || !(rank->node = strdup(event->node)))
        return;
    rank->is_attached = true;
    if (c->was_stopped)
        issue(c, ORDER_STOP, event->rank);
}

static void record_exit(struct coordinator *c, const struct rank *rank, const struct event *event,
                        double now)
{
    const struct rank_exit *exit = &event->exit;
    int signal = find_signal(c, exit->status, now);

    /* Slurm's reports cannot say whether it was we who ended the rank. */
    if (c->phase == STOPPING && !rank->is_attached)
        return;
    blame_add_exit(&c->blame, event, signal != 0, now);
    /* A rank may also have left in its handler, or have lost a peer that did. */
    if (!signal && (exit->status == 0 || exit->peer_loss != PEER_LOSS_NONE))
        signal = find_signal(c, -1, now);
    if (signal)
        let_others_finish(c, signal, now);
    else if (exit->status == 0)
        c->absent_time = MIN(c->absent_time, now + ABSENT_SECONDS);
    else if (!rank->is_attached)
        c->stop_time = now; /* without supervisors, waiting would bring no more evidence */
}

static void on_exited(struct coordinator *c, struct rank *rank, const struct event *event,
                      double now)
{
    if (!rank->has_exited && c->phase != FINISHED)
        record_exit(c, rank, event, now);
    rank->has_exited = true;
    rank->exit_code = exit_code_of_status(event->exit.status);
    if (!rank->is_attached)
        return;
    if (c->phase == FINISHED) {
        issue(c, ORDER_FINISH, event->rank);
    } else if (now < c->vanish_time + VANISH_SECONDS && !c->settings.keep_going) {
        /* Whether this supervisor survives will show whether the whole step is being killed. */
        c->release_time = c->vanish_time + VANISH_SECONDS;
        issue(c, ORDER_HOLD, event->rank);
    } else if (c->phase == RUNNING && (event->exit.status == 0 || c->settings.keep_going)) {
        rank->is_attached = false;
        issue(c, ORDER_RELEASE, event->rank);
    } else {
        issue(c, ORDER_HOLD, event->rank);
    }
}

static void on_signalled(struct coordinator *c, struct rank *rank, int signal, double now)
{
    /* A second Ctrl-C means that the user will not wait for the rest. */
    if (signal == SIGINT && c->signal == SIGINT && rank->is_signalled)
        c->stop_time = now;
    rank->is_signalled = true;
    c->signal_times[signal] = now;
    if (c->phase == RUNNING && blame_excuse(&c->blame, signal, now))
        let_others_finish(c, signal, now);
}

static void note_vanishing(struct coordinator *c, double now)
{
    if (now > c->vanish_time + VICTIM_WAIT_SECONDS)
        c->vanish_time = now;
}

static void on_detached(struct coordinator *c, struct rank *rank, double now)
{
    if (rank->is_attached)
        note_vanishing(c, now);
    rank->is_attached = false;
}

static void on_lost(struct coordinator *c, struct rank *rank, const struct event *event, double now)
{
    int signal = find_signal(c, event->exit.status, now);

    on_detached(c, rank, now);
    if (rank->has_exited)
        return;
    note_vanishing(c, now); /* it may have died before it could join */
    rank->has_exited = true;
    rank->exit_code = exit_code_of_status(event->exit.status);
    if (signal) {
        blame_add(&c->blame, SUSPECT_SIGNALLED, event, now);
        let_others_finish(c, signal, now);
    } else if (c->phase == RUNNING || !c->settings.is_step) {
        /* Its peers may fail of it before Slurm reports it, but not before its link closes. */
        blame_add(&c->blame, SUSPECT_LOST, event,
                  now < c->vanish_time + VANISH_SECONDS ? c->vanish_time : now);
    }
}

void coordinator_handle(struct coordinator *c, const struct event *event, double now)
{
    if (event->rank >= c->settings.size)
        return;

    struct rank *rank = &c->ranks[event->rank];
    count(c, rank, -1);
    switch (event->type) {
    case EVENT_JOINED:
        on_joined(c, rank, event);
        break;
    case EVENT_EXITED:
        on_exited(c, rank, event, now);
        break;
    case EVENT_SIGNALLED:
        if (event->value > 0)
            on_signalled(c, rank, event->value, now);
        break;
    case EVENT_WAITING:
        rank->rendezvous = event->value;
        if (event->value > 0 && c->blame.suspects[SUSPECT_ABSENT].count)
            c->absent_time = MIN(c->absent_time, now + ABSENT_SECONDS);
        break;
    case EVENT_DETACHED:
        on_detached(c, rank, now);
        break;
    case EVENT_LOST:
        on_lost(c, rank, event, now);
        break;
    default:
        break;
    }
    count(c, rank, 1);
    monitor_handle(c->monitor, event, now);
}

static void check_absent(struct coordinator *c, double now)
{
    const struct suspect *absent = &c->blame.suspects[SUSPECT_ABSENT];

    c->absent_time = INFINITY;
    if (c->signal || c->settings.keep_going || !absent->count)
        return;
    for (int rank = 0; rank < c->settings.size; rank++) {
        if (rank_is_running(&c->ranks[rank]) &&
            c->ranks[rank].rendezvous > absent->exit.rendezvous_count) {
            c->blame.is_absent_awaited = true;
            c->stop_time = now;
        }
    }
}

/* The signal was sent to some machines only, and so the others would not know to end. */
static void stop_unsignalled(struct coordinator *c)
{
    c->spread_time = INFINITY;
    for (int rank = 0; rank < c->settings.size; rank++)
        if (rank_is_running(&c->ranks[rank]) && !c->ranks[rank].is_signalled)
            issue(c, ORDER_STOP, rank);
}

/* When the ranks must be ended for a failure. */
static double failure_time(const struct coordinator *c)
{
    double failed = blame_time(&c->blame, SUSPECT_FAILED), time = INFINITY;

    if (!c->settings.keep_going)
        time = MIN(failed + SETTLE_SECONDS,
                   c->signal ? INFINITY : blame_first_victim_time(&c->blame) + VICTIM_WAIT_SECONDS);
    time = MIN(time, blame_time(&c->blame, SUSPECT_LOST) + VANISH_SECONDS);
    if (c->exited == c->settings.size && !isinf(time))
        time = -INFINITY;
    /* Wait to see whether the whole step is being killed, unless a rank had failed before. */
    return failed < c->vanish_time ? time : MAX(time, c->vanish_time + VANISH_SECONDS);
}

/* Only a link had broken. With no failure pending, each rank that is held has succeeded. */
static void release_held(struct coordinator *c)
{
    for (int id = 0; id < c->settings.size; id++) {
        if (c->ranks[id].is_attached && c->ranks[id].has_exited) {
            c->ranks[id].is_attached = false;
            c->attached--;
            issue(c, ORDER_RELEASE, id);
        }
    }
}

/* A node that has been silent all this while is not waited for. */
static void stop_hung(struct coordinator *c, double now)
{
    c->blame.has_stalled = true;
    stop(c, now);
    for (int id = 0; id < c->settings.size; id++) {
        count(c, &c->ranks[id], -1);
        c->ranks[id].is_attached &= c->ranks[id].has_exited || !monitor_is_silent(c->monitor, id);
        count(c, &c->ranks[id], 1);
    }
}

static void stop_idle(struct coordinator *c, double now)
{
    if (c->settings.is_slurm_ending && c->settings.is_slurm_ending()) {
        monitor_forget_idleness(c->monitor);
    } else {
        c->was_stalled = true;
        stop(c, now);
    }
}

static double tick_running(struct coordinator *c, double now)
{
    double next = monitor_tick(c->monitor, now);

    if (now >= c->absent_time)
        check_absent(c, now);
    if (now >= c->spread_time)
        stop_unsignalled(c);

    double time = MIN(c->stop_time, failure_time(c));
    if (now >= c->release_time) {
        c->release_time = INFINITY;
        if (time == INFINITY && !c->signal)
            release_held(c);
    }

    bool has_step_vanished = c->settings.is_step && c->attached == 0 && isinf(c->stop_time) &&
                             now < c->vanish_time + 2 * VICTIM_WAIT_SECONDS;
    if (now >= time && has_step_vanished) {
        /* If only our connections were cut, ranks live on. */
        issue(c, ORDER_END_STEP, ALL_RANKS);
        finish_killed_step(c, c->vanish_time);
    } else if (now >= time) {
        stop(c, now);
    } else if (isinf(time) && (c->exited == c->settings.size || (c->signal && c->running == 0))) {
        finish(c);
    } else if (c->signal && !c->settings.keep_going &&
               monitor_idle_seconds(c->monitor) >= IDLE_SECONDS) {
        stop_idle(c, now);
    } else if (isinf(time) && !c->signal && c->settings.hang_timeout &&
               monitor_finding(c->monitor)->hung_seconds >= c->settings.hang_timeout) {
        stop_hung(c, now);
    }
    return MIN(MIN(MIN(time, next), c->release_time), MIN(c->absent_time, c->spread_time));
}

static void give_up(struct coordinator *c, double now)
{
    struct event silent = {.exit = {.note = "its node has stopped answering"}};

    while (!rank_is_running(&c->ranks[silent.rank]))
        silent.rank++;
    text_copy(silent.node, sizeof silent.node, c->ranks[silent.rank].node);
    if (!c->signal && !c->blame.is_absent_awaited)
        blame_add(&c->blame, SUSPECT_LOST, &silent, now);
}

double coordinator_tick(struct coordinator *c, double now)
{
    double next = c->phase == RUNNING ? tick_running(c, now) : INFINITY;

    if (c->phase == STOPPING && (c->running == 0 || now >= c->give_up_time)) {
        if (c->running > 0)
            give_up(c, now);
        /* A rank whose link broke may never have had the order to stop. */
        if (c->settings.is_step && c->exited < c->settings.size)
            issue(c, ORDER_END_STEP, ALL_RANKS);
        finish(c);
    }
    return c->phase == RUNNING ? next : c->phase == STOPPING ? c->give_up_time : INFINITY;
}

void coordinator_expect_limit(struct coordinator *c, double time)
{
    monitor_expect_limit(c->monitor, time);
}

void coordinator_abort(struct coordinator *c, double now)
{
    if (c->phase != RUNNING)
        return;
    c->was_aborted = true;
    stop(c, now);
}

void coordinator_close(struct coordinator *c)
{
    double failed = blame_time(&c->blame, SUSPECT_FAILED);
    bool has_vanished =
        !isinf(c->vanish_time) && (isinf(failed) || failed < c->vanish_time + VICTIM_WAIT_SECONDS);

    if (c->phase == RUNNING && !c->settings.keep_going && (has_vanished || c->attached > 0))
        finish_killed_step(c, has_vanished ? c->vanish_time : INFINITY);
    else if (c->phase != FINISHED)
        finish(c);
}
