"""DDP with the hook against DDP without, on GPUs where there are any. tests/gpu/run runs it too.

An argument names the backend that process_group must choose.
"""

import copy
import json
import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import distspawn
import distspawn.torch

# Gloo and NCCL round bfloat16 at each addition, and the library only once.
TOLERANCES = {torch.float32: 1e-6, torch.bfloat16: 2e-2}


def gradients(model, job, hooked):
    replica = DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=0.25)
    buckets = []

    def hook(job, bucket):
        buckets.append(bucket.index())
        return distspawn.torch.allreduce_hook(job, bucket)

    if hooked:
        replica.register_comm_hook(job, hook)
    torch.manual_seed(job.rank)
    for _ in range(3):  # DDP splits the buckets after the first
        replica.zero_grad()
        replica(torch.randn(8, 512).to(model[0].weight)).square().sum().backward()
    assert not hooked or max(buckets) > 0
    return torch.cat([parameter.grad.flatten() for parameter in replica.parameters()]).float()


with distspawn.init(timeout=120) as job, distspawn.torch.process_group() as device:
    for dtype, tolerance in TOLERANCES.items():
        model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4))).to(
            device, dtype
        )
        theirs, ours = gradients(model, job, False), gradients(model, job, True)
        assert 0 <= (ours - theirs).abs().max() < tolerance * theirs.abs().max(), dtype
        assert (job.allgather(ours.cpu()) == ours.cpu()).all()
    record = {"rank": job.rank, "backend": dist.get_backend()}
    assert sys.argv[1:] in ([], [record["backend"]])
    dist.barrier()
os.write(1, f"{json.dumps(record)}\n".encode())
