"""Kills, stops or cuts off a random rank or node at a random moment.

$DISTSPAWN_FAULT_RUNS sets how many seeds are tried.
"""

import os
import random

import pytest

from harness import DS, RUN, SCENARIO

RUNS = int(os.environ.get("DISTSPAWN_FAULT_RUNS", 12))
LAUNCHERS = [
    f"{DS} -N3 -n5",
    f"{DS} --mpi=pmix -N3 -n5 -m cyclic",
    f"{DS}=keep-going -N3 -n5",
    "srun --mpi=pmix -N3 -n5",
    f"srun -N3 -c2 {RUN} -n2",
]

# The rank would sum for ever, and exits with 99 if a wrong sum claims success. It is struck from
# the side, some time after it starts. Slurm cannot end a step on a node that it cannot reach, nor
# does it end one for a stopped task, so those faults are lifted once the others have given up.
JOB = """
fault=$1 victim=$2 delay=$3 rank=${RANK:-$SLURM_PROCID}
strike() {
    sleep $delay
    case $fault in
    kill) kill -KILL $$ ;;
    stop) kill -STOP $$; sleep 4; kill -CONT $$ ;;
    kill-node) pkill -KILL --ns $$ --nslist net -x 'scenario|distspawn' ;;
    cut-off) touch "cut.$SLURMD_NODENAME" ;;
    esac
}
[[ $rank != "$victim" ]] || strike >/dev/null 2>&1 &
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


@pytest.mark.parametrize("seed", range(RUNS))
def test_fault(cluster, seed):
    chance = random.Random(seed)
    fault = ["kill", "stop", "kill-node", "cut-off"][seed % 4]
    delay = chance.uniform(0, chance.choice([0.05, 0.3, 1.5]))  # start-up, or among the sums
    job = f"{cluster.script('job', JOB)} {fault} {chance.randrange(5)} {delay:.3f}"
    switch = cluster.script("switch", CUT_OFF) if fault == "cut-off" else "true"

    result = cluster.together(f"{chance.choice(LAUNCHERS)} {job}", switch, timeout=90)

    assert " is false" not in result.err
    records = cluster.run("cat record.*", status=None).records
    assert all(rank["rc"] < 0 for rank in records)
    assert result.status[0] != 0 or len(records) >= 5
    cluster.expect_gone("'scenario|distspawn'")
    leftovers = "ls -A /dev/shm; tail -n +2 /proc/sysvipc/shm"
    assert cluster.run(f"for n in n1 n2 n3 n4; do on-node $n sh -c '{leftovers}'; done").out == ""
