#include "srun.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "channel.h"
#include "controller.h"
#include "cpu_bind.h"
#include "handover.h"
#include "launch/network.h"

/* After srun_start, only the thread touches this until it is joined. */
static struct {
    const struct options *options;
    int components;
    struct step_id id;
    struct lobby *lobby;
    pthread_t thread;
    int stop; /* an eventfd, once the thread runs */
    struct port_locks locks;
    char master[MASTER_TEXT_MAX];
    bool rank_zero_asked;
    bool shown[NOTE_KINDS];
    bool ending;
    int exit_code;
    double kill_time; /* 0 when no KILL is due */
} srun = {.stop = -1};

static int listen_in_srun_range(void)
{
    int first, last, fd = -1;

    controller_srun_ports(&first, &last);
    for (int i = 0, size = last - first + 1; fd < 0 && i < size; i++)
        fd = socket_listen(first + (getpid() + i) % size);
    return fd;
}

static void set_number(const char *name, int value)
{
    char text[16];

    text_format(text, sizeof text, "%d", value);
    setenv(name, text, 1);
}

static void open_channel(void)
{
    char secret[SECRET_MAX];
    struct pass pass;

    if (secret_create(secret) < 0) {
        fprintf(stderr, "distspawn: %s\n", error_text());
        exit(1);
    }
    setenv(HANDOVER_SECRET, secret, 1);
    pass_init(&pass, CHANNEL_PURPOSE, secret);

    /* With no port to spare, the nodes manage as they would behind a firewall. */
    int listener = listen_in_srun_range();
    if (listener >= 0 && lobby_create(&srun.lobby, listener, &pass, sizeof(struct note)) == 0)
        set_number(HANDOVER_CHANNEL, socket_port(listener));
}

void srun_prepare(const struct options *options)
{
    srun.options = options;
    if (srun.components++ > 0)
        return;
    unsetenv(HANDOVER_MASTER);
    unsetenv(HANDOVER_CHANNEL);
    setenv(HANDOVER_CPU_BIND, cpu_bind_origin(), 1);
    open_channel();
}

static void choose_master(const char *node, const char *other_node)
{
    struct master master = {0};

    controller_node_address(master.host, node);
    text_copy(master.neighbour, sizeof master.neighbour, other_node);
    if (*other_node && strcmp(master.host, node) != 0) /* a site that gives its nodes a NodeAddr */
        controller_node_address(master.neighbour, other_node);
    master.reserved = network_is_this_host(master.host) && port_locks_open(&srun.locks) == 0;

    unsigned seed = ports_seed(srun.id.job, srun.id.step);
    if (ports_choose(master.ports, srun.options, seed, master.reserved ? &srun.locks : NULL,
                     master.host) < 0)
        master_format_error(srun.master);
    else
        master_format(srun.master, &master);
}

static void learn_from_rank_zero(const struct note *note)
{
    struct master master;

    srun.rank_zero_asked = true;
    if (!*srun.master)
        choose_master(note->node, "");
    if (*note->text && master_parse(&master, srun.master) == 0) {
        text_copy(master.host, sizeof master.host, note->text);
        master_format(srun.master, &master);
    }
}

static void show(const struct note *note)
{
    if (!srun.shown[note->kind])
        fprintf(stderr, "distspawn: %s\n", note->text); /* Slurm's log would obey -Q */
    srun.shown[note->kind] = true;
}

static void end_step(const struct note *note)
{
    if (note->kind == NOTE_REFUSAL)
        show(note);
    if (srun.ending)
        return;
    srun.ending = true;
    /* A rank that dies because the job was cancelled or ran out of time is no cause. */
    if (!controller_signal_step(srun.id, SIGTERM))
        return;
    show(note);
    srun.exit_code = note->exit_code;
    srun.kill_time = clock_now() + controller_kill_wait();
}

static void answer_note(int fd, struct note *note)
{
    char answer[MASTER_TEXT_MAX] = "";

    note->node[HOST_MAX - 1] = note->text[ERROR_MAX - 1] = '\0';
    if (note->kind == NOTE_ASK_MASTER) {
        if (note->rank == 0)
            learn_from_rank_zero(note);
        text_copy(answer, sizeof answer, srun.rank_zero_asked ? srun.master : "");
    } else if (note->kind == NOTE_EXIT || note->kind == NOTE_REFUSAL) {
        end_step(note);
    } else if (note->kind > NOTE_REFUSAL && note->kind < NOTE_KINDS) {
        show(note);
    }
    socket_send(fd, answer, sizeof answer, clock_now() + 1);
    close(fd);
}

static void *serve(void *unused)
{
    struct pollfd fds[] = {{srun.stop, POLLIN, 0}, {lobby_fd(srun.lobby), POLLIN, 0}};
    struct note note;

    while (!fds[0].revents) {
        poll(fds, 2, srun.kill_time > 0 ? clock_ms_until(srun.kill_time) : -1);

        int fd = lobby_admit(srun.lobby, &note);
        if (fd >= 0)
            answer_note(fd, &note);
        if (srun.kill_time > 0 && clock_now() >= srun.kill_time) {
            controller_signal_step(srun.id, SIGKILL);
            srun.kill_time = 0;
        }
    }
    return unused;
}

static void start_thread(void)
{
    sigset_t all, usual;

    srun.stop = eventfd(0, EFD_CLOEXEC);
    /* srun has a thread of its own for signals. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    if (srun.stop < 0 || pthread_create(&srun.thread, NULL, serve, NULL) != 0) {
        fd_close(&srun.stop);
        lobby_destroy(srun.lobby);
        srun.lobby = NULL;
    }
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
}

void srun_start(spank_t spank)
{
    char node[HOST_MAX], other_node[HOST_MAX];

    if (!srun.options || srun.options->off || !step_identify(&srun.id, spank))
        return;
    /* In a heterogeneous step we are called for just one component, and a race says which. */
    if (srun.components == 1 && controller_find_nodes(srun.id, node, other_node)) {
        choose_master(node, other_node);
        setenv(HANDOVER_MASTER, srun.master, 1);
    }
    if (srun.lobby && srun.stop < 0)
        start_thread();
}

static void exit_with_failed_rank(void)
{
    fflush(NULL);
    _exit(srun.exit_code);
}

void srun_finish(void)
{
    if (srun.stop >= 0 && eventfd_write(srun.stop, 1) == 0)
        pthread_join(srun.thread, NULL);
    /*
     * srun would exit with the TERM that we sent. It is exiting already, so this handler runs next,
     * after the other plugins' exit hooks. We are linked with -z nodelete to be there still.
     */
    if (srun.exit_code != 0)
        atexit(exit_with_failed_rank);
}
