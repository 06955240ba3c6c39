#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=2

srun --mpi=pmix --distspawn=ddp2 ./ddp2
