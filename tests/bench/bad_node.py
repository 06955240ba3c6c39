"""The benchmark of `distspawn check`: whether it names a slow node, and only that one."""

import json
import random
import shlex
import statistics
import subprocess
import sys
import time

from timing import HERE, run, target

RUNS = 20
CHECK = "tests/programs/distspawn check --json"


def check(nodes):
    begin = time.perf_counter()
    command = shlex.split(f"srun --distspawn -w n[1-{nodes}] {CHECK}")
    found = json.loads(subprocess.run(command, capture_output=True, timeout=300).stdout)
    speed = statistics.median(node["network"]["gb_per_s"] for node in found["nodes"])
    return found["exclude"], speed, time.perf_counter() - begin


def check_with_slow_node(nodes, slow, speed):
    """Only that node is throttled, so the others' speed has all of the machine's noise."""
    qdisc = f"on-node {slow} tc qdisc {{}} dev eth0 root"
    run(f"{qdisc.format('add')} tbf rate {speed / 3 * 8000:.0f}mbit burst 256kb latency 50ms")
    excluded, _, seconds = check(nodes)
    run(qdisc.format("del"))
    return excluded == [slow], seconds


def measure():
    named = accused = 0
    for seed in range(RUNS):
        chance = random.Random(seed)
        nodes = chance.randint(3, 8)
        excluded, speed, _ = check(nodes)
        accused += bool(excluded)
        slow = "n1" if seed % 4 == 0 else f"n{chance.randint(1, nodes)}"
        named += check_with_slow_node(nodes, slow, speed)[0]
    excluded, speed, healthy = check(32)
    is_right, slowed = check_with_slow_node(32, "n1", speed)
    return named, accused, is_right and not excluded, healthy, slowed


def bad_node(_):
    """In a cluster of its own, as it needs more nodes."""
    cluster = f"{HERE}/../../contrib/private-cluster --plugin plugin/.libs/distspawn.so -N32"
    figures = json.loads(run(f"{cluster} {sys.executable} {__file__}"))
    named, accused, is_right, healthy, slowed = figures
    print(f"\nThe slow node alone was named {named} times of {RUNS}: {target(named == RUNS)}")
    print(f"  a healthy cluster was accused {accused} times: {target(not accused)}")
    print(f"  32 nodes take {healthy:.0f} s, or {slowed:.0f} s with a slow one; ", end="")
    print(f"target 60, with the right answers: {target(is_right and max(healthy, slowed) < 60)}")
    return figures


if __name__ == "__main__":
    print(json.dumps(measure()))
