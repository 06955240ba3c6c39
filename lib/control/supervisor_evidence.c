/* What the supervisor knows of its workers beside their exit status. */
#include "control/supervisor.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"
#include "control/descendants.h"
#include "control/lost_peer.h"
#include "control/notice.h"
#include "control/tail.h"

/* A worker that fails this soon after a child was killed for memory has failed of that. */
#define OOM_SECONDS 30
/* Samples are counted, not seconds, so that the time of a suspended job does not count. */
#define SAMPLE_SECONDS 10
#define IDLE_SAMPLES 30

struct notice_link {
    struct link link;
    struct supervisor *supervisor;
    int waiting_id; /* the worker that is in distspawn_init, or -1 */
};

static bool on_notice(struct link *link, struct message *message)
{
    struct notice_link *sender = CONTAINER_OF(link, struct notice_link, link);
    struct supervisor *supervisor = sender->supervisor;
    struct notice notice = {.type = message->type};

    notice_codec(message, &notice);

    int id = notice.rank - supervisor->settings.first_rank;
    if (message->is_broken || id < 0 || id >= supervisor->settings.worker_count)
        return false;

    struct worker *worker = &supervisor->workers[id];
    if (notice.type == NOTICE_VERDICT)
        worker->explained_code = notice.value;
    /* With another size, the program has made a job of its own out of some of the ranks. */
    if (notice.type == NOTICE_RENDEZVOUS && notice.value == supervisor->settings.job_size) {
        sender->waiting_id = id;
        supervisor_tell(supervisor, id, EVENT_WAITING, ++worker->rendezvous_count);
    }
    return true;
}

static void on_notice_closed(struct link *link)
{
    struct notice_link *sender = CONTAINER_OF(link, struct notice_link, link);

    if (sender->waiting_id >= 0)
        supervisor_tell(sender->supervisor, sender->waiting_id, EVENT_WAITING, 0);
    free(sender);
}

static void on_notice_connection(struct watch *watch)
{
    struct supervisor *supervisor = CONTAINER_OF(watch, struct supervisor, evidence.notices);
    int fd = socket_accept_own_user(watch->fd);
    struct notice_link *sender = fd < 0 ? NULL : malloc(sizeof *sender);

    if (!sender) {
        fd_close(&fd);
        return;
    }
    *sender = (struct notice_link){
        {.on_message = on_notice, .on_closed = on_notice_closed}, supervisor, -1};
    if (link_open(&sender->link, supervisor->loop, fd) < 0)
        free(sender);
}

static void on_memory_event(struct watch *watch)
{
    struct supervisor *supervisor = CONTAINER_OF(watch, struct supervisor, evidence.oom);
    long kills = oom_count_kills(watch->fd);

    if (kills > supervisor->evidence.oom_kills)
        supervisor->evidence.oom_time = clock_now();
    supervisor->evidence.oom_kills = kills;
}

void supervisor_open_evidence(struct supervisor *supervisor)
{
    const struct supervisor_settings *settings = &supervisor->settings;

    supervisor->evidence.notices = (struct watch){settings->notices, on_notice_connection, 0};
    supervisor->evidence.oom = (struct watch){settings->oom.fd, on_memory_event, 0};
    supervisor->evidence.oom_kills = oom_count_kills(settings->oom.fd);
    supervisor->evidence.oom_time = -NEVER;
    supervisor->evidence.sample_time = NEVER;
    loop_watch(supervisor->loop, &supervisor->evidence.notices, EPOLLIN);
    /* Only cgroup v2 announces a change. The count is read again when a worker exits. */
    loop_watch(supervisor->loop, &supervisor->evidence.oom, EPOLLPRI | EPOLLET);
}

void supervisor_describe_exit(struct supervisor *supervisor, int id, struct rank_exit *exit)
{
    struct worker *worker = &supervisor->workers[id];
    int code = exit_code_of_status(worker->status);

    output_drain(&worker->capture);
    tail_examine(&worker->capture.tail, exit);
    text_format(exit->note, ERROR_MAX, "%.*s", ERROR_MAX - 1, worker->note ? worker->note : "");
    exit->peer_loss = MAX(exit->peer_loss, (int)lost_peer_find(exit->note));
    /* No lost peer makes a process die of KILL, whatever it printed before. */
    if (code == 128 + SIGKILL && !worker->was_ended)
        exit->peer_loss = PEER_LOSS_NONE;
    on_memory_event(&supervisor->evidence.oom);
    exit->status = worker->status;
    exit->was_ended = worker->was_ended;
    exit->is_oom = code != 0 && !worker->was_ended && exit->peer_loss != PEER_LOSS_CERTAIN &&
                   clock_now() < supervisor->evidence.oom_time + OOM_SECONDS;
    if (exit->is_oom) /* a data loader's death shows as a broken connection */
        exit->peer_loss = PEER_LOSS_NONE;
    exit->is_explained = code != 0 && code == worker->explained_code;
    exit->memory_limit_mib = supervisor->settings.oom.limit_mib;
    exit->rendezvous_count = worker->rendezvous_count;
}

double supervisor_tick_progress(struct supervisor *supervisor, double now)
{
    if (now < supervisor->evidence.sample_time)
        return supervisor->evidence.sample_time;

    /* CPU time would not do, as ranks that wait for a peer often spin. */
    long long bytes = descendants_count_io();
    int before = supervisor->evidence.idle_samples;
    int idle = bytes < 0 || bytes != supervisor->evidence.io_bytes ? 0 : before + 1;
    if ((idle >= IDLE_SAMPLES) != (before >= IDLE_SAMPLES))
        supervisor_tell(supervisor, -1, EVENT_STALLED, idle >= IDLE_SAMPLES);
    supervisor->evidence.idle_samples = idle;
    supervisor->evidence.io_bytes = bytes;
    return supervisor->evidence.sample_time = now + SAMPLE_SECONDS;
}
