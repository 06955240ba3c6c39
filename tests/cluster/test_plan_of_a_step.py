"""distspawn plan with an srun line, against what that line gives its tasks."""

import json

import pytest

from harness import DISTSPAWN, soak


@pytest.mark.parametrize(
    "line",
    [
        "-N2 --ntasks-per-node 2 --gpus-per-node=2 -t 5 --distspawn=deterministic,port=6100",
        "-N2 -n4 -m cyclic --gres=gpu:1 --distspawn=share,addr=n1,mem=none",
        "-lN2 -G8 --distspawn=node,no-supervise",
        soak("-N1 -n2 --gpus-per-task 2 --distspawn=isolate"),
        soak("--distspawn=iface=eth -N2 -c2"),
    ],
)
def test_a_task_gets_what_the_plan_shows(cluster, line):
    user = "NCCL_ALGO=Tree MASTER_PORT=6100"
    planned = json.loads(cluster.run(f"{user} {DISTSPAWN} plan --json srun {line} job -n 7").out)
    tasks = [task for task in cluster.tasks(f"{user} srun {line}") if task["NODE_RANK"] == "0"]
    bare = cluster.tasks(f"{user} srun {line} --distspawn=off")[0]
    assert len(planned["tasks"]) == len(tasks)
    for shown, task in zip((task["env"] for task in planned["tasks"]), tasks):
        added = {
            n for n in task.keys() - bare.keys() if not n.startswith(("APPT", "SING", "SLURM"))
        }
        assert added - shown.keys() <= {"DISTSPAWN_SUPPLIED"} and shown.keys() <= task.keys()
        # Slurm chooses the CPUs, and tasks whose GPUs are on no bus keep those.
        known = {n: v for n, v in shown.items() if v is not None and n != "DISTSPAWN_CPUS"}
        if "-c2" not in line and len(tasks) == 1:
            del known["OMP_NUM_THREADS"]
        assert known == {name: task[name] for name in known} and "RANK" in known
