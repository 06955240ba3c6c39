"""Plain PyTorch DDP. Nothing here knows of distspawn or Slurm: see ddp.sbatch."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported any later, it keeps the group alive, which can abort at exit
from torch.nn.parallel import DistributedDataParallel

SAMPLES, STEPS = 840, 20  # 840 splits evenly among up to 8 ranks


def make_problem() -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    inputs = torch.randn(SAMPLES, 8)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    return model, inputs, inputs.sum(dim=1, keepdim=True).sin()


def train(model: torch.nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> float:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        torch.autograd.backward(loss)
        optimizer.step()
    return float(loss.item())


def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, size = dist.get_rank(), dist.get_world_size()

    model, inputs, targets = make_problem()
    replica = DistributedDataParallel(model.to(device))
    loss = train(replica, inputs[rank::size].to(device), targets[rank::size].to(device))
    if rank == 0:
        print(f"trained on {size} ranks; rank 0's last loss is {loss:.4f}")
        if sys.argv[1:]:
            torch.save(model.state_dict(), sys.argv[1])
    del replica  # before the group that it uses
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
