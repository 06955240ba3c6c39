"""chaos.py SEED COUNT LAUNCH...: runs a job of resume.py, and makes it fail so many times.

It runs inside a private cluster. After the last fault it warns the job, which saves and ends. It
prints what the launcher held, and how many processes the job had, in each attempt.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

FAULTS = ["kill", "hang", "kill", "node", "kill", "loader", "kill", "kill", "hang", "kill"]


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not (result := condition()):
        assert job.poll() is None and time.monotonic() < deadline, "the job has ended or stalled"
        time.sleep(0.05)
    return result


def pgrep(*arguments):
    command = ["pgrep", "-r", "R,S,D,T", *map(str, arguments)]
    return list(map(int, subprocess.run(command, capture_output=True).stdout.split()))


def ranks():
    supervisors = pgrep("-x", "distspawn-super|supervise")
    return pgrep("-P", ",".join(map(str, supervisors)), "python|pt_main_thread")


def saved_at():
    return Path("checkpoint.pt").stat().st_mtime_ns if Path("checkpoint.pt").exists() else 0


def await_training(attempt):
    wait_for(lambda: Path("log").read_text().count("starting at step") > attempt)
    before = saved_at()
    wait_for(lambda: saved_at() != before)


def measure():
    (host,) = pgrep("-o", "-x", "srun|supervise")
    status = dict(line.split(":") for line in Path(f"/proc/{host}/status").read_text().splitlines())
    processes = subprocess.check_output(["ps", "-eo", "comm="], text=True).split()
    return {
        "descriptors": len(os.listdir(f"/proc/{host}/fd")),
        "kib": int(status["RssAnon"].split()[0]),
        "processes": sum(name.startswith(("python", "pt_", "srun")) for name in processes),
        "standbys": processes.count("distspawn-warm"),
    }


def inject(fault, rank):
    if fault == "node" and "--no-kill" in launch:
        variables = Path(f"/proc/{rank}/environ").read_text().split("\0")
        node = dict(v.split("=", 1) for v in variables if v)["SLURMD_NODENAME"]
        subprocess.check_call(["scontrol", "update", f"node={node}", "state=down", "reason=test"])
    elif fault == "loader":
        os.kill(pgrep("-P", rank)[0], signal.SIGKILL)
    else:
        os.kill(rank, signal.SIGSTOP if fault == "hang" else signal.SIGKILL)


seed, count, *launch = sys.argv[1:]
chance = random.Random(int(seed))
with open("log", "w") as log:
    job = subprocess.Popen(launch, stdout=log, stderr=log)
for attempt in range(int(count) + 1):
    await_training(attempt)
    print(json.dumps(measure()), flush=True)
    time.sleep(chance.uniform(0, 0.5))
    if attempt < int(count):
        inject(FAULTS[attempt % len(FAULTS)], chance.choice(ranks()))
os.kill(chance.choice(ranks()), signal.SIGUSR1)
sys.exit(job.wait())
