#include "srun.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "common/channel.h"
#include "common/srun_vars.h"
#include "srun_command_line.h"
#include "srun_master.h"

/* After srun_start, only the thread touches this until it is joined. */
static struct {
    struct master_choice choice;
    struct listener *listener;
    pthread_t thread;
    int stop; /* an eventfd, once the thread runs */
    bool shown[MESSAGE_KINDS];
    bool ending;
    int exit_code;
    double kill_time; /* 0 when no KILL is due */
} srun = {.stop = -1};

static int listen_in_srun_range(void)
{
    int first, last, fd = -1;

    slurmctld_srun_ports(&first, &last);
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
    struct handshake handshake;

    if (secret_create(secret) < 0) {
        fprintf(stderr, "distspawn: %s\n", error_text());
        exit(1);
    }
    setenv(SRUN_VAR_SECRET, secret, 1);
    handshake_init(&handshake, CHANNEL_PROTOCOL, secret);

    /* If no port is free, the nodes do without the channel, as they would behind a firewall. */
    int listen_fd = listen_in_srun_range();
    if (listen_fd >= 0 &&
        listener_create(&srun.listener, listen_fd, &handshake, sizeof(struct channel_message)) == 0)
        set_number(SRUN_VAR_CHANNEL, socket_port(listen_fd));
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
    unsetenv(SRUN_VAR_GPUS_PER_TASK);
    unsetenv(SRUN_VAR_MASTER);
    unsetenv(SRUN_VAR_CHANNEL);
    setenv(SRUN_VAR_CPU_BIND, command_line_cpu_bind_origin(), 1);
    open_channel();
}

/* Printed directly, because -Q would silence Slurm's log. */
static void show(const struct channel_message *message)
{
    if (!srun.shown[message->kind])
        fprintf(stderr, "distspawn: %s\n", message->text);
    srun.shown[message->kind] = true;
}

static void end_step(const struct channel_message *message)
{
    if (message->kind == MESSAGE_REFUSAL)
        show(message);
    if (srun.ending)
        return;
    srun.ending = true;
    /* If the job was cancelled or ran out of time, the rank is not to blame, so say nothing. */
    if (!slurmctld_signal_step(srun.choice.id, SIGTERM))
        return;
    show(message);
    srun.exit_code = message->exit_code;
    srun.kill_time = clock_now() + slurmctld_kill_wait();
}

static void answer_message(int fd, struct channel_message *message)
{
    char answer[MASTER_TEXT_MAX] = "";

    message->node[HOST_MAX - 1] = message->text[ERROR_MAX - 1] = '\0';
    if (message->kind == MESSAGE_ASK_MASTER)
        text_copy(answer, sizeof answer, master_choice_answer(&srun.choice, message));
    else if (message->kind == MESSAGE_EXIT || message->kind == MESSAGE_REFUSAL)
        end_step(message);
    else if (message->kind > MESSAGE_REFUSAL && message->kind < MESSAGE_KINDS)
        show(message);
    socket_send(fd, answer, sizeof answer, clock_now() + 1);
    close(fd);
}

static void *serve(void *unused)
{
    struct pollfd fds[] = {{srun.stop, POLLIN, 0}, {listener_fd(srun.listener), POLLIN, 0}};
    struct channel_message message;

    while (!fds[0].revents) {
        poll(fds, 2, srun.kill_time > 0 ? clock_ms_until(srun.kill_time) : -1);

        int fd = listener_accept(srun.listener, &message);
        if (fd >= 0)
            answer_message(fd, &message);
        if (srun.kill_time > 0 && clock_now() >= srun.kill_time) {
            slurmctld_signal_step(srun.choice.id, SIGKILL);
            srun.kill_time = 0;
        }
    }
    return unused;
}

static void start_thread(void)
{
    sigset_t all, saved_mask;

    srun.stop = eventfd(0, EFD_CLOEXEC);
    /* srun handles signals in a thread of its own, so ours blocks them all. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved_mask);
    if (srun.stop < 0 || pthread_create(&srun.thread, NULL, serve, NULL) != 0) {
        fd_close(&srun.stop);
        listener_destroy(srun.listener);
        srun.listener = NULL;
    }
    pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
}

/* Slurm passes --gpus-per-task on to a node only if it uses it to bind several tasks there. */
static void forward_gpus_per_task(spank_t spank)
{
    char value[64], **command;
    int command_length;

    if (spank_get_item(spank, S_JOB_ARGV, &command_length, &command) == ESPANK_SUCCESS &&
        command_line_find(value, sizeof value, "--gpus-per-t", command_length))
        setenv(SRUN_VAR_GPUS_PER_TASK, value, 1);
}

void srun_start(spank_t spank)
{
    struct master_choice *choice = &srun.choice;

    if (!choice->options || choice->options->off || !step_identify(&choice->id, spank))
        return;
    if (master_choice_make(choice))
        setenv(SRUN_VAR_MASTER, choice->text, 1);
    if (choice->components == 1)
        forward_gpus_per_task(spank);
    if (srun.listener && srun.stop < 0)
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
     * srun's exit status would reflect the TERM that we sent, not the rank that failed. srun is
     * exiting already, so this handler runs next, after the other plugins' exit hooks. The plugin
     * is linked with -z nodelete so that the handler is still mapped by then.
     */
    if (srun.exit_code != 0)
        atexit(exit_with_failed_rank);
}
