/* What the supervisor knows of its workers beside their exit status. */
#include "control/supervisor.h"

#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"
#include "control/lost_peer.h"
#include "control/tail.h"

/* A worker that fails this soon after a child was killed for memory has failed of that. */
#define OOM_SECONDS 30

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

    supervisor->evidence.oom = (struct watch){settings->oom.fd, on_memory_event, 0};
    supervisor->evidence.oom_kills = oom_count_kills(settings->oom.fd);
    supervisor->evidence.oom_time = -NEVER;
    /* Only cgroup v2 announces a change. The count is read again when a worker exits. */
    loop_watch(supervisor->loop, &supervisor->evidence.oom, EPOLLPRI | EPOLLET);
}

void supervisor_describe_exit(struct supervisor *supervisor, int id, struct rank_exit *exit)
{
    struct worker *worker = &supervisor->workers[id];
    int code = exit_code_of_status(worker->status);

    output_drain(&worker->capture);
    tail_examine(&worker->capture.tail, exit);
    text_format(exit->note, ERROR_MAX, "%.*s", ERROR_MAX - 1,
                worker->note ? worker->note->text : "");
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
    exit->is_refusal =
        code != 0 && (code == worker->refused_code || (worker->note && worker->note->is_refusal));
    exit->memory_limit_mib = supervisor->settings.oom.limit_mib;
    exit->rendezvous_count = worker->rendezvous_count;
}
