/*
 * behind RANK: plain NCCL code in which that rank launches one sum too few, or with -1 none does.
 * Then every rank spins in the same place, as ranks do that wait for their GPUs.
 */
#include <fcntl.h>
#include <unistd.h>

#include "gpus.h"

enum { COUNT = 1024, SUMS = 5 };

int main(int argc, char **argv)
{
    char path[32];

    EXPECT(argc == 2 && distspawn_init(&ds, NULL) == 0);
    EXPECT(distspawn_nccl_init(&gpus, ds, DISTSPAWN_WORLD, DISTSPAWN_VIA_NCCL) == 0);
    prepare_gpus(COUNT * sizeof(float));
    borrow_comms();

    int rank = distspawn_rank(ds, DISTSPAWN_WORLD);
    for (int sum = rank == number(argv[1]); sum < SUMS; sum++)
        NCCL(queue_plain_sum(comms, COUNT));
    snprintf(path, sizeof path, "up%d", rank);
    close(creat(path, 0600));
    for (volatile bool spins = true; spins;)
        continue;
}
