#include "srun.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "channel.h"
#include "choice.h"
#include "command_line.h"
#include "handover.h"

/* After srun_start, only the thread touches this until it is joined. */
static struct {
    struct choice choice;
    struct lobby *lobby;
    pthread_t thread;
    int stop; /* an eventfd, once the thread runs */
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

void srun_count_component(void)
{
    srun.choice.components++;
}

void srun_prepare(const struct options *options)
{
    if (srun.choice.options)
        return;
    srun.choice.options = options;
    unsetenv(HANDOVER_GPUS_PER_TASK);
    unsetenv(HANDOVER_MASTER);
    unsetenv(HANDOVER_CHANNEL);
    setenv(HANDOVER_CPU_BIND, command_line_cpu_bind_origin(), 1);
    open_channel();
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
    if (!controller_signal_step(srun.choice.id, SIGTERM))
        return;
    show(note);
    srun.exit_code = note->exit_code;
    srun.kill_time = clock_now() + controller_kill_wait();
}

static void answer_note(int fd, struct note *note)
{
    char answer[MASTER_TEXT_MAX] = "";

    note->node[HOST_MAX - 1] = note->text[ERROR_MAX - 1] = '\0';
    if (note->kind == NOTE_ASK_MASTER)
        text_copy(answer, sizeof answer, choice_answer(&srun.choice, note));
    else if (note->kind == NOTE_EXIT || note->kind == NOTE_REFUSAL)
        end_step(note);
    else if (note->kind > NOTE_REFUSAL && note->kind < NOTE_KINDS)
        show(note);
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
            controller_signal_step(srun.choice.id, SIGKILL);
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

/* Slurm tells a node of srun's --gpus-per-task only if it binds several tasks there by it. */
static void hand_over_gpus_per_task(spank_t spank)
{
    char value[64], **command;
    int command_length;

    if (spank_get_item(spank, S_JOB_ARGV, &command_length, &command) == ESPANK_SUCCESS &&
        command_line_find(value, sizeof value, "--gpus-per-t", command_length))
        setenv(HANDOVER_GPUS_PER_TASK, value, 1);
}

void srun_start(spank_t spank)
{
    struct choice *choice = &srun.choice;

    if (!choice->options || choice->options->off || !step_identify(&choice->id, spank))
        return;
    if (choice_make(choice))
        setenv(HANDOVER_MASTER, choice->text, 1);
    if (choice->components == 1)
        hand_over_gpus_per_task(spank);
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
