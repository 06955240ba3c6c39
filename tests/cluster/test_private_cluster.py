"""contrib/private-cluster itself."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from harness import PLUGIN, PRIVATE_CLUSTER, need, run

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def processes_in(namespace):
    def is_inside(process):
        try:
            return os.readlink(process / "ns/pid") == namespace
        except OSError:
            return False

    return list(filter(is_inside, Path("/proc").glob("[0-9]*")))


@pytest.fixture
def public_copy():
    """The script and the plugin, where any user can read them."""
    need(PLUGIN.exists(), "the plugin")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield [shutil.copy(PRIVATE_CLUSTER, folder), "--plugin", shutil.copy(PLUGIN, folder)]


def test_as_an_ordinary_user(public_copy):
    user = NOBODY if os.getuid() == 0 else []
    job = "srun --distspawn --mpi=pmix -N2 sh -c 'echo $RANK $(hostname) $(id -u)' | sort; exit 3"
    out = run(*user, *public_copy, "sh", "-c", job, status=3, cwd="/").out
    uid = 65534 if user else os.getuid()
    assert out == f"0 n1 {uid}\n1 n2 {uid}\n"


def test_an_installed_slurm_is_not_consulted(public_copy):
    hostile = os.environ | {"SLURM_CONF": "/no/such", "SLURM_JOB_ID": "5", "SBATCH_PARTITION": "x"}
    assert run(*public_copy, "srun", "cat", input="hello", env=hostile).out == "hello"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_when_it_is_killed(public_copy, how):
    # Root's files come and go with whatever else the machine is doing.
    user, uid = (NOBODY, 65534) if os.getuid() == 0 else ([], os.getuid())
    find = ["find", "/tmp", "/run", "/dev/shm", "-maxdepth", 1, "-uid", uid]
    before = run(*find, status=None).out
    job = ["srun", "--mpi=pmix", "sh", "-c", "readlink /proc/self/ns/pid; sleep 100"]
    # A shell starts its background jobs, such as this test run, with SIGINT ignored.
    command = ["env", "--default-signal=INT", *user, *public_copy, *job]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd="/") as process:
        namespace = process.stdout.readline().strip()
        assert len(processes_in(namespace)) > 5
        process.send_signal(how)
    deadline = time.monotonic() + 10
    while processes_in(namespace):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert run(*find, status=None).out == before


def test_forbidden_namespaces_are_explained(public_copy):
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all "$@"'
    shell = ["unshare", "--user", "--map-root-user", "sh", "-c", forbid, "sh"]
    command = [*shell, *public_copy, "true"]
    assert "sysctl user.max_user_namespaces" in run(*command, status=1).err


@pytest.mark.parametrize("arguments", ["", "-N0 true", "--gpus x true", "--nodes a,,b true", "-x"])
def test_usage_errors(arguments):
    assert "private-cluster: " in run(PRIVATE_CLUSTER, *arguments.split(), status=2).err


def test_help_that_cannot_be_written():
    run("sh", "-c", f"{PRIVATE_CLUSTER} --help >/dev/full", status=1, timeout=20)
