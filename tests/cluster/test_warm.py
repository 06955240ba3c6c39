"""`warm`: the next attempt's interpreter waits with its imports done."""

import json
import sys

import pytest

from harness import BUILD, DS, LAUNCHES, RUN, SOURCE, launch_of, until_up

# It stands for a slow import, and records each one.
HEAVY = """
import os, signal
signal.signal(signal.SIGUSR1, lambda *_: open(f"warned.{os.getpid()}", "a").write("x"))
attempt = int(os.environ["DISTSPAWN_ATTEMPT"])
was_early = attempt > 0 and not os.path.exists(f"fail{attempt - 1}")
print("heavy is imported")
open(f"imported.{os.environ['RANK']}", "a").write(f"{os.getpid()}\\n")
"""
# Rank 3 fails when told to, and the attempt in the first argument succeeds.
TRAIN = """
import json, os, pathlib, signal, sys, time
was_warm = "heavy" in sys.modules
import heavy
rank, attempt = int(os.environ["RANK"]), int(os.environ["DISTSPAWN_ATTEMPT"])
record = dict(rank=rank, attempt=attempt, pid=os.getpid(), was_warm=was_warm,
              was_early=heavy.was_early, port=os.environ["MASTER_PORT"],
              step=(os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_STEP_ID")),
              blocked=len(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
              name=open("/proc/self/comm").read())
open("records", "a").write(json.dumps(record) + "\\n")
pathlib.Path(f"up{rank}").touch()
while attempt < int(sys.argv[1]):
    if rank == 3 and os.path.exists(f"fail{attempt}"):
        raise ValueError("bad shard")
    time.sleep(0.02)
"""
VIEW = """
import os, sys
view = [sys.argv, sys.path, sys.orig_argv, repr(sys.flags), sys.warnoptions, sorted(globals())]
view += [__name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__).__name__]
view += [sys.modules["__main__"].__dict__ is globals(), sorted(os.environ), os.listdir("/dev/fd")]
print(ascii(view))
def fail():
    raise ValueError("bad shard")
fail()
"""
PYTHON = sys.executable
LIBRARY = BUILD / "lib/.libs/libdistspawn.so"


@pytest.fixture
def train(cluster):
    (cluster.cwd / "heavy.py").write_text(HEAVY)
    (cluster.cwd / "train.py").write_text(TRAIN)
    return f"{PYTHON} train.py"


def until_imported(count):
    return f"until [[ $(cat imported.* | wc -l) == {count} ]]; do sleep 0.05; done 2>/dev/null"


def records(cluster):
    return [json.loads(line) for line in (cluster.cwd / "records").read_text().splitlines()]


@pytest.mark.parametrize("launch", LAUNCHES)
def test_the_next_attempt_has_imported_beforehand(cluster, train, launch):
    result = cluster.together(
        f"{launch_of(launch, 'restarts=3,warm=heavy')} {train} 2",
        f"{until_imported(8)}; touch fail0; {until_imported(12)}; touch fail1",
    )

    assert result.status[0] == 0 and result.quote.count("ValueError: bad shard") == 2, result.err
    assert result.out.count("heavy is imported") == 4
    ranks = records(cluster)
    assert [r["was_early"] for r in ranks] == [False] * 4 + [True] * 8
    assert len({r["pid"] for r in ranks}) == 12 and len({r["port"] for r in ranks}) >= 2
    assert len({str([r["step"], r["name"], r["blocked"], r["was_warm"]]) for r in ranks}) == 1
    assert not cluster.run("pgrep -r R,S,D,T distspawn-warm", status=None).out


@pytest.mark.parametrize("launch", [f"{DS}=WORDS -n1", f"{RUN} -o WORDS -n1"], ids=["srun", "run"])
@pytest.mark.parametrize(
    "command",
    [
        "'a folder/vïew.py' -m 'a b' ''",
        "-u -W ignore -Xutf8 link.py --flag",
        "-m package.view a",
        "-Bmpackage.view",
        "-Om package.view -c",
        "-I link.py",
        "missing.py",
    ],
)
def test_a_script_sees_what_it_would_in_a_cold_start(cluster, launch, command):
    for name in "a folder/vïew.py", "package/view.py":
        (cluster.cwd / name).parent.mkdir()
        (cluster.cwd / name).write_text(VIEW)
    (cluster.cwd / "link.py").symlink_to("a folder/vïew.py")
    cold, warm = (
        cluster.run(f"{launch.replace('WORDS', words)} {PYTHON} {command}", status=None)
        for words in ("gpu", "restarts=1,warm=json")
    )
    assert cold.quote and warm.status == cold.status
    assert warm.out == cold.out * 2 and warm.quote == cold.quote * 2


@pytest.mark.parametrize("launch", ["plugin", "run"])
def test_a_waiting_interpreter_gets_no_signal(cluster, train, launch):
    warn = "scancel --me -s USR1" if launch == "plugin" else "pkill -USR1 -f train.py -g $job"
    cluster.run(
        f"""setsid {launch_of(launch, "restarts=1,warm=heavy")} {train} 1 & job=$!
        {until_imported(8)}; {warn}
        until [[ $(ls warned.* 2>/dev/null | wc -l) == 4 ]]; do sleep 0.05; done
        touch fail0; wait $job"""
    )
    warned = {int(path.suffix[1:]) for path in cluster.cwd.glob("warned.*")}
    assert warned == {r["pid"] for r in records(cluster) if r["attempt"] == 0}
    assert len(records(cluster)) == 8


@pytest.mark.parametrize("launch", ["plugin", "run"])
def test_without_its_interpreters_a_job_restarts_cold(cluster, train, launch):
    result = cluster.together(
        f"{launch_of(launch, 'restarts=1,warm=heavy')} {train} 1",
        f"{until_imported(8)}; pkill -KILL distspawn-warm; touch fail0",
    )
    assert result.status[0] == 0 and result.err.count("restarting") == 1, result.err
    assert [r["was_early"] for r in records(cluster)] == [False] * 8


@pytest.mark.parametrize(
    ("launch", "end"),
    [
        ("plugin", "scancel --me"),
        ("plugin", "pkill -KILL distspawn-super"),
        ("run", "kill -TERM $job"),
        ("run", "kill -KILL $job"),
    ],
)
def test_no_interpreter_outlives_the_job(cluster, train, launch, end):
    cluster.run(
        f"""{launch_of(launch, "restarts=1,warm=heavy")} {train} 1 & job=$!
        {until_imported(8)}; {end}; ! wait $job"""
    )
    cluster.expect_gone("distspawn-warm")
    assert len(records(cluster)) == 4


def test_a_rank_that_has_finished_is_restarted_too(cluster, train):
    (cluster.cwd / "early.py").write_text(
        "import os, sys\nsys.argv[1] = str(int(os.environ['RANK'] == '3'))\nimport train"
    )
    cluster.together(
        f"{DS}=restarts=1,warm=heavy -N2 -n4 {PYTHON} early.py 1",
        f"{until_up()}; sleep 1; touch fail0",
    )
    assert len(records(cluster)) == 8 and len({str(r["step"]) for r in records(cluster)}) == 1


@pytest.mark.parametrize("launch", ["plugin", "run"])
def test_another_command_warns_once_and_restarts_cold(cluster, launch):
    result = cluster.run(f"{launch_of(launch, 'restarts=1,warm')} bash -c '((DISTSPAWN_ATTEMPT))'")
    assert result.err.count("restarts will be cold") == result.err.count("restarting") == 1


def test_a_missing_module_warns_and_a_broken_one_fails_at_once(cluster, train):
    result = cluster.run(f"{DS}=restarts=1,warm=absent.part+heavy -N2 -n4 {train} 0")
    assert len(result.messages) == 1 and "warm finds no module absent.part" in result.messages[0]
    (cluster.cwd / "broken.py").write_text("import absent")
    result = cluster.run(f"{RUN} -o restarts=1,warm=broken -n1 {train} 0", status=1)
    assert result.quote.count("ModuleNotFoundError: No module named 'absent'") == 2


@pytest.mark.parametrize("mpi", ["none", "pmix"])
def test_the_library_starts_again_in_the_same_step(cluster, train, mpi):
    (cluster.cwd / "sums.py").write_text(
        """import glob, os, time, distspawn
with distspawn.init() as job:
    for step in range(3):
        if (job.rank, step, os.environ["DISTSPAWN_ATTEMPT"]) == (3, 1, "0"):
            while sum(len(open(name).readlines()) for name in glob.glob("imported.*")) < 8:
                time.sleep(0.05)
            os.kill(os.getpid(), 9)
        job.barrier()
    print(os.environ["SLURM_STEP_ID"])
"""
    )
    variables = f"PYTHONPATH={SOURCE}/contrib/python/src DISTSPAWN_LIBRARY={LIBRARY}"
    step = f"{DS}=restarts=1,warm=distspawn+heavy --mpi={mpi} {PYTHON} sums.py"
    assert cluster.run(f"{variables} salloc -Q -N2 -n4 {step}").out.endswith("\n" + "0\n" * 4)
