#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 --gpus-per-node=2

srun --distspawn=restarts=3 python fsdp2.py "$@"
