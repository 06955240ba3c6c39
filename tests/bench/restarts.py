"""The benchmark of restarts: from a rank's KILL to the next attempt's first all-reduce."""

import re
import shlex
import subprocess

from failures import RUN, proc_field
from timing import HERE, PYTHON, SCRATCH, race, run, target

PROGRAM = f"{HERE}/recovering.py {SCRATCH}/killed"
ALLOCATION = "salloc -Q -N2 -n4 -w n1,n2"
# Without this variable, torchrun's second attempt trips over the keys of the first.
TORCHRUN = f"env TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 {PYTHON} -m torch.distributed.run"
TWO_NODES = {
    "torchrun": f"{ALLOCATION} srun -n2 -c2 {TORCHRUN} --max-restarts=1 --nnodes=2 "
    f"--nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=n1:29400 {PROGRAM}",
    "cold": f"{ALLOCATION} srun --distspawn=restarts=1 {PYTHON} {PROGRAM}",
    "warm": f"{ALLOCATION} srun --distspawn=restarts=1,warm {PYTHON} {PROGRAM}",
}
ONE_NODE = {
    "torchrun": f"{TORCHRUN} --max-restarts=1 --nproc-per-node=4 --master-addr=127.0.0.1 {PROGRAM}",
    "cold": f"{RUN} -n4 -o restarts=1 {PYTHON} {PROGRAM}",
    "warm": f"{RUN} -n4 -o restarts=1,warm {PYTHON} {PROGRAM}",
}


def time_to_recover(command):
    killed, recovered = map(float, re.findall(r"^at ([\d.]+)$", run(command), re.M))
    return recovered - killed


def memory_of_waiting():
    """What a rank's waiting interpreters do not share with it."""
    command = f"{RUN} -n1 -o restarts=1,warm {PYTHON} {PROGRAM}"
    with subprocess.Popen(shlex.split(command), stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline() == "settled\n"
        pids = run("pgrep distspawn-warm").split()
        kib = sum(proc_field(pid, "smaps_rollup", r"Private_\w+") for pid in pids)
        job.terminate()
    return kib / 1024


def recovery(repeats):
    results = {}
    for title, contestants in ("srun, two nodes", TWO_NODES), ("distspawn run", ONE_NODE):
        times = results[title] = race(f"Recovery: {title}", contestants, repeats, time_to_recover)
        cold, warm = (times["torchrun"] / times[name] for name in ("cold", "warm"))
        print(f"  cold: {cold:.2f} times as fast; target 1: {target(cold >= 1)}")
        print(f"  warm: {warm:.1f} times as fast; target 10: {target(warm >= 10)}")
    results["mib"] = memory_of_waiting()
    print(f"\nWaiting with torch imported takes {results['mib']:.0f} MiB for each rank")
    return results
