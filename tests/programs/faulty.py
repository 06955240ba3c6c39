"""faulty.py HOW RANK [STEP]: faulty.c in plain PyTorch, on Gloo. A step below 0 is before init."""

import ctypes
import os
import signal
import sys
import time

import torch
import torch.distributed as dist


def fail(how):
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "segv":
        ctypes.string_at(0)
    if how == "leave":
        os._exit(0)
    if how == "exit":
        print("bad shard", file=sys.stderr)
        sys.exit(7)
    if how == "reset":
        raise ConnectionResetError(104, "Connection reset by peer", "bad shard")
    raise ValueError("bad shard")


def main(how, culprit, failing_step="20"):
    failing_step = int(failing_step) if os.environ["RANK"] == culprit else sys.maxsize
    if failing_step < 0:
        fail(how)
    dist.init_process_group("gloo")
    values = torch.zeros(4096)
    step = 0
    try:
        while step < failing_step:
            dist.all_reduce(values)
            step += 1
        fail(how)
    finally:
        if how in ("finally", "slow"):
            dist.destroy_process_group()
        if how == "slow" and step == failing_step:
            time.sleep(2)


main(*sys.argv[1:])
