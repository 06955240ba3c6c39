#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 --gpus-per-node=2

srun --distspawn=bind=strict python lightning_hook.py
