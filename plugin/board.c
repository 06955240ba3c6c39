#include "board.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/futex.h"

/* Another plugin may be starting a container for the other tasks. */
#define ARRIVAL_SECONDS 300

enum { PLANNING, PUBLISHED, ABANDONED };

struct layout {
    struct board_notices notices;
    struct holding holdings[];
};

static size_t mapped_size(int task_count)
{
    return sizeof(struct layout) + task_count * (sizeof(struct holding) + sizeof(struct placement));
}

int board_create(struct board *board, int task_count)
{
    struct layout *memory = mmap(NULL, mapped_size(task_count), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return error_errno("cannot map memory for %d tasks", task_count);
    *board = (struct board){task_count, &memory->notices, memory->holdings,
                            (struct placement *)(memory->holdings + task_count)};
    return 0;
}

void board_destroy(struct board *board)
{
    if (board->notices)
        munmap(board->notices, mapped_size(board->task_count));
    *board = (struct board){0};
}

void board_arrive(struct board *board)
{
    if (++board->notices->arrivals == (unsigned)board->task_count)
        futex_wake(&board->notices->arrivals);
}

int board_await_arrivals(struct board *board)
{
    double deadline = clock_now() + ARRIVAL_SECONDS;

    for (unsigned seen; (seen = board->notices->arrivals) < (unsigned)board->task_count;) {
        if (board->notices->state == ABANDONED)
            return error_set(ECANCELED, "a task of this node ended before it could start");
        if (clock_now() > deadline)
            return error_set(ETIMEDOUT, "only %u of this node's %d tasks started within %d s", seen,
                             board->task_count, ARRIVAL_SECONDS);
        futex_wait(&board->notices->arrivals, seen, 0.1);
    }
    return 0;
}

static unsigned conclude(struct board *board, unsigned state)
{
    atomic_compare_exchange_strong(&board->notices->state, &(unsigned){PLANNING}, state);
    futex_wake(&board->notices->state);
    return board->notices->state;
}

void board_publish(struct board *board)
{
    conclude(board, PUBLISHED);
}

bool board_abandon(struct board *board)
{
    return conclude(board, ABANDONED) == ABANDONED;
}

/* No deadline: the first task's waits all have one, and slurmstepd abandons us if it dies. */
bool board_await_plan(struct board *board)
{
    while (board->notices->state == PLANNING)
        futex_wait(&board->notices->state, PLANNING, 1);
    return board->notices->state == PUBLISHED;
}
