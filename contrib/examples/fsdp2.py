"""FSDP2 with distributed checkpoints, which any number of ranks can resume: see fsdp2.sbatch.

fsdp2.py [STEPS] saves to checkpoints/step-N.
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported any later, it keeps the group alive, which can abort at exit
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

CHECKPOINTS = Path("checkpoints")
BATCH, SAVE_EVERY = 840, 10  # 840 splits evenly among up to 8 ranks


def last_whole_step() -> int:
    """PyTorch renames .metadata into place once every rank has written its shards."""
    folders = (file.parent.name for file in CHECKPOINTS.glob("step-*/.metadata"))
    return max((int(folder.removeprefix("step-")) for folder in folders), default=0)


def state_of(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, object]:
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))


def resume(model: torch.nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    weights, moments = get_state_dict(model, optimizer)
    load({"model": weights, "optimizer": moments}, checkpoint_id=CHECKPOINTS / f"step-{step}")
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)


def train(steps: int, device_type: str) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Linear(64, 8))
    mesh = init_device_mesh(device_type, (size,))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    if start := last_whole_step():
        resume(model, optimizer, start)

    for step in range(start + 1, steps + 1):
        # The whole batch depends only on the step, however many ranks share it.
        batch = torch.randn(BATCH, 8, generator=torch.Generator().manual_seed(step))
        inputs = batch[rank::size].to(device_type)
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sin())
        torch.autograd.backward(loss)
        optimizer.step()
        if step % SAVE_EVERY == 0 or step == steps:
            save(state_of(model, optimizer), checkpoint_id=CHECKPOINTS / f"step-{step}")
            dist.all_reduce(total := loss.detach())
            if rank == 0:
                print(f"{size} ranks saved step {step} with loss {total / size:.6f}")


if __name__ == "__main__":
    if has_gpu := torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if has_gpu else "gloo")
    train(int(sys.argv[1]) if sys.argv[1:] else 20, "cuda" if has_gpu else "cpu")
    dist.destroy_process_group()
