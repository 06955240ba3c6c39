/*
 * counter: counts each USR1 that it gets, and prints the count a second after a USR2. Unlike a
 * shell or Python, it cannot merge two that come close together. It makes the file up$RANK first.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t count, is_asked;

static void on_signal(int signal)
{
    count += signal == SIGUSR1;
    is_asked |= signal == SIGUSR2;
}

int main(void)
{
    char name[32];

    signal(SIGUSR1, on_signal);
    signal(SIGUSR2, on_signal);
    snprintf(name, sizeof name, "up%s", getenv("RANK"));
    close(creat(name, 0644));
    for (int ticks = 0; ticks < 100; ticks += is_asked)
        usleep(10000);
    printf("count=%d\n", (int)count);
    return 0;
}
