"""The last rank is killed after ten seconds of all-reduces. It prints when, as does rank 0 once the
next attempt has done its first."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist

killed = sys.argv[1]  # a file; torchrun counts restarts only on the node that failed
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
values = torch.ones(1)
dist.all_reduce(values)
assert values.item() == size

if os.path.exists(killed):
    if rank == 0:
        print("at", time.time(), flush=True)
    dist.barrier()
    if rank == 0:
        os.remove(killed)
    os._exit(0)

end = time.time() + 10
while rank < size - 1 or time.time() < end:
    dist.all_reduce(torch.ones(1))
    time.sleep(0.02)
if size == 1:
    print("settled", flush=True)
    signal.pause()
open(killed, "w").close()
print("at", time.time(), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
