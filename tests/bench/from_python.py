"""from_python.py allreduce|step distspawn|Gloo [ROUNDS]: prints the seconds that one takes."""

import sys
import time

import torch
import torch.distributed as dist

import distspawn
import distspawn.torch

ROUNDS = int(sys.argv[3]) if len(sys.argv) > 3 else 20


def allreduce(job, ours):
    reduce = job.allreduce if ours else dist.all_reduce
    tensor = torch.ones((25 << 20) // 4)
    reduce(tensor)
    assert (tensor == job.size).all()
    return lambda: reduce(tensor)


def step(job, ours):
    """Six layers of 1024 by 1024, whose gradients are 24 MiB, on batches of 32."""
    layers = [torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.ReLU()) for _ in range(6)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    if ours:
        model.register_comm_hook(job, distspawn.torch.allreduce_hook)
    optimizer, inputs = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(32, 1024)

    def once():
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return once


with distspawn.init() as job, distspawn.torch.process_group():
    work = globals()[sys.argv[1]](job, sys.argv[2] == "distspawn")
    for rounds in (3, ROUNDS):
        job.barrier()
        begin = time.perf_counter()
        for _ in range(rounds):
            work()
    seconds = job.weighted_mean((time.perf_counter() - begin) / ROUNDS, 1)
    if job.is_main:
        print(seconds)
    del work
    dist.barrier()
