"""backend_rank.py BACKEND BYTES...: prints the microseconds of each collective, as JSON.

BYTES is the size of a rank's larger tensor.
"""

import json
import sys
import time

import torch
import torch.distributed as dist

import distspawn.torch  # noqa: F401

SECONDS_EACH = 0.1


def collectives(whole):
    part, other = whole[: len(whole) // dist.get_world_size()].clone(), whole.clone()
    return {
        "all-reduce": lambda: dist.all_reduce(whole),
        "broadcast": lambda: dist.broadcast(whole, 0),
        "all-gather": lambda: dist.all_gather_single(whole, part),
        "reduce-scatter": lambda: dist.reduce_scatter_single(part, whole),
        "all-to-all": lambda: dist.all_to_all_single(other, whole),
    }


def time_loop(call, iterations):
    """The slowest rank counts, since a broadcast's root may run ahead."""
    dist.barrier()
    begin = time.perf_counter()
    for _ in range(iterations):
        call()
    elapsed = torch.tensor(time.perf_counter() - begin)
    dist.all_reduce(elapsed, dist.ReduceOp.MAX)
    return elapsed.item() / iterations


dist.init_process_group(sys.argv[1])
times = {}
for size in map(int, sys.argv[2:]):
    for name, call in collectives(torch.zeros(size // 4)).items():
        iterations = 5 + int(SECONDS_EACH / time_loop(call, 3))
        times.setdefault(name, []).append(time_loop(call, iterations) * 1e6)
if dist.get_rank() == 0:
    print(json.dumps(times))
dist.destroy_process_group()
