"""Submits a function to two nodes with submitit, and prints what its ranks return.

Run it on a login node. Slurm's logs and the results go to submitit/.
"""

import socket

import submitit


def task() -> str:
    import torch  # only the nodes need it
    import torch.distributed as dist

    # The variables are set already, so TorchDistributedEnvironment().export() would raise.
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    dist.all_reduce(total := torch.tensor(rank + 1))
    dist.destroy_process_group()
    return f"rank {rank} on {socket.gethostname()} has the sum {total}"


if __name__ == "__main__":
    executor = submitit.AutoExecutor(folder="submitit", cluster="slurm")
    executor.update_parameters(
        nodes=2, tasks_per_node=1, timeout_min=10, slurm_srun_args=["--distspawn"]
    )
    print(*executor.submit(task).results(), sep="\n")
