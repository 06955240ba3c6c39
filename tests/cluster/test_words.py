"""The option's words, from the site, the job and the step."""

import pytest

from harness import DS, FAILURE, and_wait


@pytest.mark.parametrize("command", ["srun {} true", "sbatch {} --wrap true", "salloc {} true"])
def test_bad_word_is_refused_before_anything_is_queued(boot, command):
    cluster = boot("-N1")
    result = cluster.run(command.format("--distspawn=node,isolat"), status=2)
    assert "unknown word 'isolat'; did you mean 'isolate'" in result.messages[0]
    assert "'port=99999'" in cluster.run(command.format("--distspawn=port=99999"), status=2).err
    assert cluster.run("squeue -h -t all").out == ""


def test_help(cluster):
    assert "keep-going" in cluster.run(f"{DS}=help").out
    assert "--distspawn" in cluster.run("sbatch --help").out


def test_words_add_up_and_the_later_wins(boot):
    cluster = boot("--site 'deterministic  addr=site,mem=none port=2001'")
    script = cluster.script(
        "job",
        "#SBATCH --distspawn=node\n#SBATCH --distspawn=addr=job,port=2002\n"
        "srun --distspawn=port=2003 --distspawn=no-deterministic $*",
    )
    (task,) = cluster.tasks(and_wait(f"sbatch -n1 {script} PROBE"))
    assert (task["DISTSPAWN_MEM"], task["DISTSPAWN_MODE"]) == ("none", "node")
    assert (task["MASTER_ADDR"], task["MASTER_PORT"]) == ("job", "2003")
    assert "CUBLAS_WORKSPACE_CONFIG" not in task
    assert cluster.tasks(DS).values("CUBLAS_WORKSPACE_CONFIG") == ":4096:8"


def test_off_spares_one_step(cluster):
    assert cluster.tasks(f"salloc --distspawn -n1 {DS}=off").values("RANK") == "-"
    assert cluster.tasks(f"salloc --distspawn=off -n1 {DS}").values("RANK") == "0"


@pytest.mark.parametrize("listing", ["", "--required"])
def test_bad_site_word_fails_only_those_who_ask(boot, listing):
    cluster = boot(f"--site bnid=near {listing}")
    (message,) = cluster.run(f"{DS} true", status=FAILURE).messages
    assert "plugstack.conf" in message and "'bnid'" in message
    cluster.run(f"srun true && {DS}=off true")
    cluster.batch("sbatch --wrap true")


@pytest.mark.parametrize("listing", ["", "--required"])
def test_refusal_on_the_nodes_is_said_once_and_drains_none(boot, listing):
    cluster = boot(f"--gpus 1 {listing}")
    for words, text in {
        "topology=/no/such.xml,bind=none": "cannot open topology /no/such.xml",
        "iface=ib9": "iface=ib9 names no interface",
        "need-gpu": "has no GPU",
        "node,keep-going": "2 tasks, but node mode runs one a node; use --ntasks-per-node=1",
    }.items():
        result = cluster.run(f"{DS}={words} -N2 -n4 echo ran", status=1)
        assert (result.out, len(result.messages)) == ("", 1), result.err
        assert text in result.messages[0]
    batch = "sbatch --distspawn=iface=ib9 --wrap 'srun true || echo script goes on'"
    assert "script goes on" in cluster.batch(batch)


def test_verbose(cluster):
    messages = sorted(cluster.run(f"{DS}=verbose,port=2000 -N1 -n2 true").messages)
    assert messages[1] == "distspawn: rank 1 of 2 on n1: GPU none, CPUs 1, NUMA 0, master n1:2000"
