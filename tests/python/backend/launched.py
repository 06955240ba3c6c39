"""launched.py [INIT_METHOD]: a rank under a launcher, or with an argument, the parent of three."""

import os
import sys

import calls
import torch.distributed as dist
import torch.multiprocessing
from ranks import SIZE


def main(rank=-1, init_method=None):
    size = SIZE if init_method else -1
    dist.init_process_group("distspawn", init_method, rank=rank, world_size=size)
    rank = dist.get_rank()
    if os.environ.get("FAIL_ONCE") and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and rank:
        os._exit(1)
    for name in ("reductions", "broadcast_and_gathers", "all_to_all", "messages", "subgroups"):
        getattr(calls, f"check_{name}")(rank)
    os.write(1, b'{"rank": %d}\n' % rank)


if __name__ == "__main__":
    for init_method in sys.argv[1:]:
        torch.multiprocessing.start_processes(main, [init_method], SIZE, start_method="fork")
    if not sys.argv[1:]:
        main()
