/*
 * with_mpi [before|during]: an MPI program, which may start libdistspawn before or after MPI.
 * with_mpi exits [SECONDS]|aborts: its rank 2 fails with code 7, in the first attempt.
 */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

#include "../programs/expect.h"

int main(int argc, char **argv)
{
    const char *when = argc > 1 ? argv[1] : "";
    const char *attempt = getenv("DISTSPAWN_ATTEMPT");
    distspawn_t *ds = NULL;
    int rank, size, ours, theirs;

    if (attempt && number(attempt) > 0)
        when = "";
    if (strcmp(when, "before") == 0)
        EXPECT(distspawn_init(&ds, NULL) == 0);
    MPI_Init(&argc, &argv);
    if (strcmp(when, "during") == 0)
        EXPECT(distspawn_init(&ds, NULL) == 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 2 && strcmp(when, "aborts") == 0)
        MPI_Abort(MPI_COMM_WORLD, 7);
    if (rank == 2 && strcmp(when, "exits") == 0) {
        sleep(argc > 2 ? number(argv[2]) : 0);
        fputs("bad shard\n", stderr);
        exit(7);
    }
    MPI_Allreduce(&rank, &theirs, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (ds) {
        EXPECT(distspawn_allreduce(ds, DISTSPAWN_WORLD, &rank, &ours, 1, DISTSPAWN_I32,
                                   DISTSPAWN_SUM) == 0);
        EXPECT(ours == theirs && rank == distspawn_rank(ds, DISTSPAWN_WORLD));
        distspawn_finalize(ds);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    printf("{\"rank\": %d, \"size\": %d, \"result\": %d}\n", rank, size, theirs);
    return MPI_Finalize();
}
