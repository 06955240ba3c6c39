"""Kills, stops or cuts off a random rank or node at a random moment.

$DISTSPAWN_FAULT_RUNS sets how many seeds are tried.
"""

import json
import os
import random
import re

import pytest

from harness import DS, RUN, SCENARIO

RUNS = int(os.environ.get("DISTSPAWN_FAULT_RUNS", 12))
# Each launcher, its number of ranks, and whether it ends the job when a rank dies.
LAUNCHERS = [
    (f"{DS} -N3 -n5", 5, True),
    (f"{DS} --mpi=pmix -N3 -n5 -m cyclic", 5, True),
    (f"{DS}=keep-going -N3 -n5", 5, False),
    ("srun --mpi=pmix -N3 -n5", 5, False),
    (f"srun -N3 -c2 {RUN} -n2", 6, True),
]

# Each rank would sum for ever, and exits with 99 if a wrong sum claims success. A background shell
# injects the fault some time after the victim starts. Slurm cannot end a step on a node that it
# cannot reach, nor does it end one for a stopped task, so those faults are lifted once the others
# have given up.
JOB = """
fault=$1 victim=$2 delay=$3 size=$4 rank=${RANK:-$SLURM_PROCID}
inject() {
    while [[ $(</proc/$$/comm) == job ]]; do sleep 0.01; done
    sleep $delay
    case $fault in
    kill) kill -KILL $$ ;;
    stop)
        kill -STOP $$
        until (($(cat record.* | wc -l) >= size - 1)); do kill -0 $$ || exit; sleep 0.1; done
        kill -CONT $$ ;;
    kill-node) pkill -KILL --ns $$ --nslist net -x 'scenario|supervise|distspawn.*' ;;
    cut-off) touch "cut.$SLURMD_NODENAME" ;;
    esac
}
[[ $rank != "$victim" ]] || inject >/dev/null 2>&1 &
INIT=timeout=2 exec SCENARIO loop 1000000000 >"record.$rank"
""".replace("SCENARIO", str(SCENARIO))

CUT_OFF = """
until node=$(ls cut.* 2>/dev/null); do sleep 0.01; done
port=port$((${node#cut.n} - 1))
ip link set $port nomaster
until grep -qs rc record.*; do sleep 0.1; done
sleep 1
ip link set $port master switch
"""


def shared_memory(cluster):
    listing = "ls -A /dev/shm; cat /proc/sysvipc/shm"
    return cluster.run(f"for n in n1 n2 n3 n4; do on-node $n sh -c '{listing}'; done").out


@pytest.mark.parametrize("seed", range(RUNS))
def test_fault(cluster, seed):
    chance = random.Random(seed)
    fault = ["kill", "stop", "kill-node", "cut-off"][seed % 4]
    delay = chance.uniform(0, chance.choice([0.05, 0.3, 1.5]))  # start-up, or among the sums
    victim, (launcher, size, ends_the_job) = chance.randrange(5), chance.choice(LAUNCHERS)
    job = f"{cluster.script('job', JOB)} {fault} {victim} {delay:.3f} {size}"
    switch = cluster.script("switch", CUT_OFF) if fault == "cut-off" else "true"
    before = shared_memory(cluster)

    result = cluster.together(f"{launcher} {job}", switch, timeout=90)

    assert " is false" not in result.err
    lines = cluster.run("cat record.*").out.splitlines()
    codes = [json.loads(line)["rc"] for line in lines]
    assert all(code < 0 for code in codes)
    status = result.status[0]
    # Slurm kills the whole step when a fault hits PMIx's exchange. It says why on the stream of one
    # of that node's tasks, so the reason is lost if they are all dead.
    may_be_silent = "pmix" in launcher and fault.startswith("kill") and status == 137
    if "CANCELLED" in result.err and ("mpi/pmix" in result.err or may_be_silent):
        assert status != 0 and "pmix" in launcher
    elif fault in ("stop", "cut-off"):
        assert (status, len(codes)) == (0, size), result.err
    elif ends_the_job:
        # The survivors may be ended before they can report, so the launcher must give the cause.
        assert status != 0 and re.search("signal 9|killed", "".join(result.messages)), result.err
    else:
        most_killed = 1 if fault == "kill" else 2
        assert status != 0 and size - most_killed <= len(codes) < size, result.err
    cluster.expect_gone("'scenario|supervise|distspawn.*'")
    assert shared_memory(cluster) == before
