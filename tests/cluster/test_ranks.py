"""Who each task is told that it is."""

import re

from harness import DS, RUN, and_wait


def test_uneven_nodes(cluster):
    tasks = cluster.tasks(f"{DS} -N2 -n3")
    assert tasks.values("RANK") == "0 1 2"
    assert tasks.values("WORLD_SIZE") == "3 3 3"
    assert tasks.values("LOCAL_RANK") == tasks.values("DISTSPAWN_LOCAL_ID") == "0 1 0"
    assert tasks.values("LOCAL_WORLD_SIZE") == "2 2 1"
    assert tasks.values("GROUP_RANK") == tasks.values("NODE_RANK") == "0 0 1"
    assert tasks.values("GROUP_WORLD_SIZE") == "2 2 2"
    assert tasks.values("MASTER_ADDR") == "n1 n1 n1"
    assert tasks.values("DISTSPAWN_MODE") == "gpu gpu gpu"
    assert tasks.values("SLURM_NTASKS_PER_NODE") == "- - -"
    assert len({(task["MASTER_PORT"], task["DISTSPAWN_SECRET"]) for task in tasks}) == 1
    assert tasks.messages == []


def test_cyclic(cluster):
    tasks = cluster.tasks(f"{DS} -N2 -n4 -m cyclic")
    assert tasks.values("NODE_RANK") == "0 1 0 1"
    assert tasks.values("LOCAL_RANK") == "0 0 1 1"
    assert tasks.values("SLURM_NTASKS_PER_NODE") == "2 2 2 2"


def test_planes(cluster):
    tasks = cluster.tasks(f"salloc -N2 -n4 {DS} -n6 --overcommit -m plane=2")
    assert tasks.values("NODE_RANK") == "0 0 1 1 0 0"
    assert tasks.values("LOCAL_RANK") == "0 1 0 1 2 3"


def test_master_among_irregular_names(boot):
    cluster = boot("--nodes a,b001,b003,c9-x,c10-x")
    for nodes in ("a,b001,b003", "b001,b003", "b003,c9-x"):
        for launch in (f"{DS} -w {nodes}", f"srun -w {nodes} {RUN}"):
            masters = [task["MASTER_ADDR"] for task in cluster.tasks(launch)]
            assert masters == [nodes.split(",")[0]] * len(nodes.split(",")), launch


def test_master_is_not_the_first_name(cluster):
    (cluster.cwd / "hosts").write_text("n2\nn1\nn2\n")
    tasks = cluster.tasks(f"SLURM_HOSTFILE=hosts {DS} -n3 -m arbitrary")
    assert tasks.values("SLURMD_NODENAME") == "n2 n1 n2"
    assert tasks.values("MASTER_ADDR") == "n2 n2 n2"


def test_step_on_part_of_a_batch_job(cluster):
    wrap = "echo ${RANK-none} ${MASTER_ADDR-none} >script; srun -N1 -n1 -w n2 PROBE"
    (task,) = cluster.tasks(and_wait(f"sbatch --distspawn -N2 -w n1,n2 --wrap '{wrap}'"))
    assert (task["WORLD_SIZE"], task["NODE_RANK"], task["MASTER_ADDR"]) == ("1", "0", "n2")
    assert (cluster.cwd / "script").read_text() == "none none\n"


def test_interactive_shell_has_no_rank(boot):
    cluster = boot(
        "--conf LaunchParameters=use_interactive_step "
        "--conf 'InteractiveStepOptions=\"--interactive --preserve-env ./shell\"'"
    )
    cluster.script("shell", "echo shell ${LOCAL_RANK-none}; srun -n2 printenv LOCAL_RANK")
    assert cluster.run("salloc --distspawn -N2").out.split() == ["shell", "none", "0", "0"]


def test_heterogeneous_step_is_one_world(cluster):
    for _ in range(3):  # which component srun starts first is a race
        tasks = cluster.tasks(f"{DS} -n1 -w n3 PROBE : -N2 -n3 -w n1,n2 PROBE")
        assert tasks.values("RANK") == "0 1 2 3"
        assert tasks.values("WORLD_SIZE") == "4 4 4 4"
        assert tasks.values("NODE_RANK") == "0 1 1 2"
        assert {(t["MASTER_ADDR"], t["MASTER_PORT"]) for t in tasks} == {
            ("n3", tasks[0]["MASTER_PORT"])
        }


def test_option_on_a_later_component_holds_for_all(cluster):
    tasks = cluster.tasks("srun -n1 -w n2 PROBE : --distspawn -n2 -w n1 PROBE")
    assert (tasks.values("RANK"), tasks.values("MASTER_ADDR")) == ("0 1 2", "n2 n2 n2")


def test_heterogeneous_batch_job(cluster):
    job = "sbatch --distspawn -n1 -w n3 : -n2 -w n2 : -n1 -w n1"
    tasks = cluster.tasks(and_wait(f"{job} --wrap 'srun --het-group=1,2 PROBE'"))
    assert (tasks.values("WORLD_SIZE"), tasks.values("MASTER_ADDR")) == ("3 3 3", "n2 n2 n2")


def test_one_component_of_a_heterogeneous_job(cluster):
    tasks = cluster.tasks(f"salloc -n1 -w n1 : -n2 -w n2 {DS} --het-group=1")
    assert (tasks.values("RANK"), tasks.values("MASTER_ADDR")) == ("0 1", "n2 n2")


def test_heterogeneous_step_of_a_plain_job(cluster):
    tasks = cluster.tasks(f"salloc -N2 -n4 -w n1,n2 {DS} -N1 -n1 PROBE : -N1 -n2 PROBE")
    assert tasks.values("RANK") == "0 1 2"
    assert {task["MASTER_ADDR"] for task in tasks} == {tasks[0]["SLURMD_NODENAME"]}


def test_inherited_variables_are_replaced(cluster):
    stale = "RANK=9 WORLD_SIZE=9 MASTER_ADDR=old MASTER_PORT=1 TORCHELASTIC_USE_AGENT_STORE=True"
    tasks = cluster.tasks(f"{stale} OMP_NUM_THREADS=5 CUDA_DEVICE_ORDER=FASTEST_FIRST {DS} -N2")
    assert (tasks.values("RANK"), tasks.values("MASTER_ADDR")) == ("0 1", "n1 n1")
    assert tasks[0]["MASTER_PORT"] != "1"
    assert tasks.values("TORCHELASTIC_USE_AGENT_STORE") == "- -"
    assert (tasks[0]["OMP_NUM_THREADS"], tasks[0]["CUDA_DEVICE_ORDER"]) == ("5", "FASTEST_FIRST")


def test_an_enclosing_launchers_defaults_are_not_the_users(cluster):
    outer = f"salloc -N1 -n2 --gres=gpu:2 {DS}=node -n1 -c2"
    assert cluster.tasks(outer).values("OMP_NUM_THREADS") == "2"
    assert cluster.tasks(f"{outer} {RUN}").values("OMP_NUM_THREADS") == "1 1"
    chosen = cluster.tasks(f"{outer} env OMP_NUM_THREADS=3 {RUN}")
    assert chosen.values("OMP_NUM_THREADS") == "3 3"

    tasks = cluster.tasks(f"{outer} {DS}=gpu --overlap --gres=none -n2 -c1")
    assert tasks.values("OMP_NUM_THREADS") == "1 1"
    assert tasks.values("JAX_LOCAL_DEVICE_IDS") == "- -"
    assert tasks.values("SLURM_NTASKS_PER_NODE") == "2 2"


def test_export_none(cluster):
    tasks = cluster.tasks(f"{DS}=node --export=NONE -N2")
    assert (tasks.values("MASTER_ADDR"), tasks.values("DISTSPAWN_MODE")) == ("n1 n1", "node node")


def test_without_the_option_nothing_changes(boot):
    def variables(cluster, launch):
        (task,) = cluster.tasks(f"{launch} -w n1 --export=PATH")
        return {
            n: v for n, v in task.items() if not re.search("PORT|PID|SLUID|SPANK|JOB_?ID|TIME", n)
        }

    bare = variables(boot("--plugin none"), "srun")
    assert variables(cluster := boot("--site node,verbose"), "srun") == bare
    assert variables(cluster, f"{DS}=off") == bare


def test_slurm_variables_are_left_alone(cluster):
    job = "salloc -N1 -n2 --gpus-per-task=1 -w n1"
    bare, ours = (cluster.tasks(f"{job} {launch}")[1] for launch in ("srun", DS))
    assert {"SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS"} <= bare.keys()
    for name in bare:
        if name.startswith("SLURM_") and not re.search(
            "PORT|PID|SLUID|JOB_?ID|JOB_NAME|TIME|PRIO", name
        ):
            assert ours[name] == bare[name], name
    assert [name for name in ours if name.startswith("SLURM_DISTSPAWN")] == []


def test_a_rank_that_pmix_disputes_is_refused(cluster):
    launch = f"PMIX_RANK=1 PMIX_NAMESPACE=slurm.pmix.$SLURM_JOB_ID.0 {DS} true"
    result = cluster.run(f"salloc -n1 bash -c '{launch}'", status=1)
    assert "task 0 on n1 is rank 1 to PMIx" in result.messages[0]


def test_controller_requests_do_not_grow_with_the_step(cluster):
    def requests(step):
        report = cluster.run(f"sdiag --reset; {DS} {step} true; sdiag").out
        counts = re.findall(r"(REQUEST_(?:STEP_LAYOUT|\w*INFO\w*)) .*count:(\d+)", report)
        return {name: int(count) for name, count in counts if name != "REQUEST_STATS_INFO"}

    small = requests("-N2 -n2")
    assert small["REQUEST_STEP_LAYOUT"] == 1
    assert requests("-N4 -n16 --overcommit") == small
