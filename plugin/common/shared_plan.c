#include "common/shared_plan.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/futex.h"

/* Another plugin may be starting a container for the other tasks. */
#define ARRIVAL_SECONDS 300

enum { PLANNING, PUBLISHED, ABANDONED };

struct layout {
    struct shared_header header;
    struct allocation allocations[];
};

static size_t mapped_size(int task_count)
{
    return sizeof(struct layout) +
           task_count * (sizeof(struct allocation) + sizeof(struct placement));
}

int shared_plan_create(struct shared_plan *shared_plan, int task_count)
{
    struct layout *memory = mmap(NULL, mapped_size(task_count), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return error_errno("cannot map memory for %d tasks", task_count);
    *shared_plan = (struct shared_plan){task_count, &memory->header, memory->allocations,
                                        (struct placement *)(memory->allocations + task_count)};
    return 0;
}

void shared_plan_destroy(struct shared_plan *shared_plan)
{
    if (shared_plan->header)
        munmap(shared_plan->header, mapped_size(shared_plan->task_count));
    *shared_plan = (struct shared_plan){0};
}

void shared_plan_arrive(struct shared_plan *shared_plan)
{
    if (++shared_plan->header->arrivals == (unsigned)shared_plan->task_count)
        futex_wake(&shared_plan->header->arrivals);
}

int shared_plan_await_arrivals(struct shared_plan *shared_plan)
{
    double deadline = clock_now() + ARRIVAL_SECONDS;

    for (unsigned seen;
         (seen = shared_plan->header->arrivals) < (unsigned)shared_plan->task_count;) {
        if (shared_plan->header->state == ABANDONED)
            return error_set(ECANCELED, "a task of this node ended before it could start");
        if (clock_now() > deadline)
            return error_set(ETIMEDOUT, "only %u of this node's %d tasks started within %d s", seen,
                             shared_plan->task_count, ARRIVAL_SECONDS);
        futex_wait(&shared_plan->header->arrivals, seen, 0.1);
    }
    return 0;
}

static unsigned conclude(struct shared_plan *shared_plan, unsigned state)
{
    atomic_compare_exchange_strong(&shared_plan->header->state, &(unsigned){PLANNING}, state);
    futex_wake(&shared_plan->header->state);
    return shared_plan->header->state;
}

void shared_plan_publish(struct shared_plan *shared_plan)
{
    conclude(shared_plan, PUBLISHED);
}

bool shared_plan_abandon(struct shared_plan *shared_plan)
{
    return conclude(shared_plan, ABANDONED) == ABANDONED;
}

/* No deadline: the first task's waits all have one, and slurmstepd abandons us if it dies. */
bool shared_plan_await_plan(struct shared_plan *shared_plan)
{
    while (shared_plan->header->state == PLANNING)
        futex_wait(&shared_plan->header->state, PLANNING, 1);
    return shared_plan->header->state == PUBLISHED;
}
