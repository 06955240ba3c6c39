"""Signals from outside reach a rank as they would a bare task, and nobody is blamed for them."""

import json

import pytest

from harness import COUNTER, DS, FAILURE, FAULTY, LAUNCHES, RUN, launch_of, until_up

# Rank 0 takes longer than KillWait to save, and TERM would kill it meanwhile. The others die of the
# signal, or exit with the code in $2.
SAVES = """#!/usr/bin/env python3
import os, signal, sys, time

def save(*_):
    signal.signal(number, signal.SIG_IGN if sys.argv[2] == "repeated" else signal.SIG_DFL)
    time.sleep(5)
    open("checkpoint", "w").close()
    sys.exit(0)

number = signal.Signals["SIG" + sys.argv[1]]
if os.environ["RANK"] == "0":
    signal.signal(number, save)
elif sys.argv[2].isdigit():
    signal.signal(number, lambda *_: sys.exit(int(sys.argv[2])))
open("up" + os.environ["RANK"], "w").close()
time.sleep(600)
"""
STEP = "$(squeue -h -o %i).0"


def signalled(cluster, launch, program, *signals, words="gpu", status=None):
    """Runs four ranks, and sends them signals as a user would."""
    send = "kill -{} $!" if launch == "run" else f"scancel -s {{}} {STEP}"
    sends = "; sleep 1; ".join(map(send.format, signals))
    return cluster.run(
        f"{launch_of(launch, words)} {program} & {until_up()}; {sends}; wait $!", status
    )


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.parametrize(("name", "others"), [("USR1", "die"), ("TERM", "143"), ("TERM", "1")])
def test_a_rank_that_saves_is_not_cut_short(cluster, launch, name, others):
    program = f"{cluster.script('saves', SAVES)} {name} {others}"
    result = signalled(cluster, launch, program, name, words="logs=logs", status=FAILURE)
    assert (cluster.cwd / "checkpoint").exists() and result.messages == []
    report = json.loads(next(cluster.cwd.glob("logs/*/report.json")).read_text())
    signal = {"USR1": 10, "TERM": 15}[name]
    assert report == {"exit_code": result.status, "signal": signal, "failures": []}


@pytest.mark.parametrize("launch", ["plugin", "nodes"])
def test_nor_is_one_beneath_a_shell_that_dies(cluster, launch):
    program = f"bash -c '{cluster.script('saves', SAVES)} USR1 die; true'"
    signalled(cluster, launch, program, "USR1", status=138)
    cluster.run("until [[ -e checkpoint ]]; do sleep 0.1; done", timeout=15)


def expect_checkpoint_despite_preemption(boot, options, seconds):
    cluster = boot(
        "--conf PreemptType=preempt/partition_prio --conf PreemptMode=CANCEL"
        f" --conf 'PartitionName=low Nodes=ALL PriorityTier=0 GraceTime={seconds + 60}'"
    )
    saves = cluster.script("saves", SAVES.replace("sleep(5)", f"sleep({seconds})"))
    preempt = f"{until_up()}; sbatch -N2 --exclusive -o /dev/null --wrap true"
    command = f"({preempt}) & {DS} -p low {options} -N2 -n4 {saves} TERM repeated"
    result = cluster.run(command, FAILURE, timeout=seconds + 60)
    assert (cluster.cwd / "checkpoint").exists() and result.messages == []


@pytest.mark.parametrize("options", ["", "-K"])
def test_preemption(boot, options):
    expect_checkpoint_despite_preemption(boot, options, 5)


@pytest.mark.parametrize(
    ("launch", "cancel"),
    [
        (launch_of("plugin"), f"scancel {STEP}"),
        (launch_of("plugin"), "scancel --me"),
        (launch_of("plugin"), "kill $!"),
        (f"{launch_of('plugin')} --mpi=pmix", f"scancel {STEP}"),
        (f"salloc -N2 -n4 {DS}", f"scancel {STEP}"),
        (f"salloc -N2 -n4 {DS}", "pkill -x srun"),
        (launch_of("nodes"), "scancel --me"),
        (launch_of("nodes"), f"scancel {STEP}"),
        (launch_of("run"), "kill $!"),
    ],
)
def test_cancelling_blames_no_rank(cluster, launch, cancel):
    started = "until [[ -s out ]]; do sleep 0.02; done"
    result = cluster.run(f"{launch} {FAULTY} none -1 >out & {started}; {cancel}; wait $!", FAILURE)
    assert result.verdict is None
    cluster.expect_gone("'faulty|supervise|distspawn.*'")


@pytest.mark.parametrize("launch", LAUNCHES)
def test_each_signal_arrives_once(cluster, launch):
    assert signalled(cluster, launch, COUNTER, "USR1", "USR1", "USR2").out == "count=2\n" * 4


@pytest.mark.parametrize(
    ("launch", "send"),
    [
        (launch_of("plugin"), "kill -USR1 $!"),
        (launch_of("nodes"), "kill -USR1 $!"),
        (f"{DS}=node -N2 -c2 {RUN} -n2", "kill -USR1 $!"),
        (f"setsid {launch_of('run')}", "kill -USR1 -- -$!"),
        (launch_of("run"), "pkill -USR1 distspawn"),
        (launch_of("run"), "pkill -USR1 -f '^[^ ]*distspawn run'"),
    ],
)
def test_once_however_it_is_sent(cluster, launch, send):
    command = f"{launch} {COUNTER} & {until_up()}; {send}; sleep 1; kill -USR2 $!; wait $!"
    assert cluster.run(command).out == "count=1\n" * 4


def test_once_under_proctrack_pgid(boot):
    cluster = boot("--conf ProctrackType=proctrack/pgid")
    assert signalled(cluster, "plugin", COUNTER, "USR1", "USR2").out == "count=1\n" * 4


@pytest.mark.parametrize("launch", LAUNCHES)
def test_a_warning_that_nobody_handles(cluster, launch):
    program = cluster.script("job", "touch up$RANK; exec sleep 600")
    (line,) = signalled(cluster, launch, program, "USR1", status=138).messages
    assert "SIGUSR1" in line and "none of them handles" in line


@pytest.mark.parametrize("launch", LAUNCHES)
def test_a_crash_after_a_handled_warning(cluster, launch):
    program = cluster.script(
        "job", "trap '((RANK == 2)) && exit 7' USR1; touch up$RANK; while :; do sleep 0.05; done"
    )
    assert "rank 2 on " in signalled(cluster, launch, program, "USR1", status=7).verdict


# The worker needs its child while it saves. A shell that dies of TERM at once stands above both.
WITH_A_LOADER = """
loader() { trap "echo loader >>order; exit" TERM; while :; do sleep 0.05; done; }
worker() {
    loader & trap "sleep 2.5; echo worker >>order; exit" TERM
    touch up0; while :; do sleep 0.05; done
}
if ((RANK)); then until [[ -e up0 ]]; do sleep 0.02; done; exit 7; fi
worker & wait
"""


@pytest.mark.parametrize("launch", LAUNCHES)
def test_our_term_goes_to_one_generation_at_a_time(cluster, launch):
    cluster.run(f"{launch_of(launch, 'kill-after=1m')} {cluster.script('job', WITH_A_LOADER)}", 7)
    assert (cluster.cwd / "order").read_text().split() == ["worker", "loader"]


@pytest.mark.parametrize("launch", LAUNCHES)
def test_kill_after_can_be_short(cluster, launch):
    cluster.run(f"{launch_of(launch, 'kill-after=0')} {cluster.script('job', WITH_A_LOADER)}", 7)
    cluster.expect_gone("job")
    assert (
        not (cluster.cwd / "order").exists() or "worker" not in (cluster.cwd / "order").read_text()
    )


def test_a_signal_to_one_machine_ends_the_others(cluster):
    run = f"{RUN} -n2 --nnodes 2 --master n1:29500 --node-rank"
    job = cluster.script("job", "touch up$RANK; exec sleep 600")
    result = cluster.together(
        f"on-node n1 {run} 0 {job}", f"on-node n2 {run} 1 {job} & {until_up()}; kill $!; wait $!"
    )
    assert result.status == [143, 143] and result.messages == []


def test_a_second_ctrl_c_ends_the_rest(cluster):
    job = cluster.script("job", "((RANK)) || trap '' INT; touch up$RANK; exec sleep 600")
    twice = f"{until_up()}; kill -INT $!; sleep 1; kill -INT $!; wait $!"
    result = cluster.run(f"env --default-signal=INT {launch_of('run')} {job} & {twice}", 130)
    assert result.messages == []


@pytest.mark.soak
def test_a_long_grace_time_is_not_cut_short(boot):
    expect_checkpoint_despite_preemption(boot, "", 330)


@pytest.mark.soak
@pytest.mark.parametrize("launch", ["plugin", "run"])
def test_ranks_that_wait_for_good_after_a_signal(cluster, launch):
    """Rank 0 writes for half a minute, which puts off the end by as much."""
    job = cluster.script(
        "job",
        "((RANK)) || trap 'for i in {1..30}; do echo; sleep 1; done; exec sleep 9999' USR1\n"
        "touch up$RANK; sleep 9999 & wait",
    )
    send = "kill -USR1 $!"
    command = f"{launch_of(launch)} {job} & {until_up()}; {send}; wait $!; echo $SECONDS"
    result = cluster.run(command, timeout=500)
    assert "five minutes without progress" in result.err and int(result.out) >= 330


def test_a_cancelled_job_fails_though_srun_gives_up_on_a_rank(cluster):
    """The other tasks are held for the verdict, so Slurm has no status to give."""
    ranks = "bash -c '((RANK)) || trap \"\" TERM; touch up$RANK; exec sleep 600'"
    command = f"{DS} -N2 -n4 {ranks} & {until_up()}; scancel --me; wait $!"
    assert cluster.run(command, FAILURE).messages == []


def test_a_signal_reaches_a_rank_whose_program_has_not_started(cluster):
    """Until the exec, a task has slurmstepd's name and signal handlers, and either hides it."""
    prolog = cluster.script("prolog", "trap '' TERM; touch up$SLURM_PROCID; sleep 3")
    launch = f"{DS} -N2 -n4 --task-prolog={prolog} touch started"
    cluster.run(f"{launch} & {until_up()}; scancel -s TERM {STEP}; wait $!", status=143)
    assert not (cluster.cwd / "started").exists()
