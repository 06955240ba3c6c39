"""Out-of-memory kills and signals, under real cgroup v2, proctrack/cgroup and root's slurmstepd."""

import json
import re
import shlex

import pytest

from harness import COUNTER, DS, RUN, until_up
from numa import guest

CGROUPS = "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\nConstrainCores=yes\nConstrainRAMSpace=yes\n"
HOG = "dd if=/dev/zero of=/dev/null bs=400M"

pytestmark = pytest.mark.xdist_group("cgroup v2")


def script(text):
    return f"bash -c {shlex.quote(f'cd $(mktemp -d); {text}')}"


def failing(launch, culprit):
    """Rank 1 does this, while rank 0 waits."""
    ranks = shlex.quote(f"if ((RANK)); then {culprit}; else sleep 600; fi")
    return script(f"{launch} bash -c {ranks}; echo code=$?; cat logs/*/report.json")


def counting(launch):
    send = "scancel -s {} $(squeue -h -o %i).0"
    return script(
        f"{launch} {COUNTER} & {until_up(2)}; {send.format('USR1')}; sleep 2; kill -USR1 $!;"
        f"sleep 2; {send.format('USR2')}; wait"
    )


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    plugin = f"{DS}=logs=logs --mem=60 -n2"
    steps = {
        "worker": failing(plugin, f"exec {HOG}"),
        "child": failing(plugin, f"{HOG}; exit 3"),
        "run": failing(f"srun --mem=60 -c2 {RUN} -o logs=logs -n2", f"exec {HOG}"),
        "unsupervised": failing(f"{DS}=no-supervise --mem=60 -n2", f"exec {HOG}"),
        "killed": failing(plugin, "kill -KILL $$"),
        "signals": counting(f"{DS} -n2"),
        "signals_run": counting(f"srun -c2 {RUN} -n2"),
        "signals_nested": counting(f"{DS}=node -c2 {RUN} -n2"),
    }
    return guest.run_steps(tmp_path_factory.mktemp("guest"), steps, CGROUPS, "chmod 1777 /tmp")


def failure(output):
    (only,) = json.loads(re.search(r'{"exit_code.*}', output, re.DOTALL)[0])["failures"]
    return only["kind"], only["rank"]


@pytest.mark.parametrize("step", ["worker", "child", "run", "unsupervised"])
def test_out_of_memory(outputs, step):
    assert re.search("distspawn: rank 1 on guest ran out of memory.* 60 MiB.*--mem", outputs[step])
    assert step == "unsupervised" or failure(outputs[step]) == ("oom", 1)


def test_the_code_is_the_culprits_and_not_slurms_for_memory(outputs):
    assert "code=137" in outputs["worker"] and "code=3" in outputs["child"]


def test_another_kill_is_not_called_out_of_memory(outputs):
    assert failure(outputs["killed"]) == ("signal", 1) and "memory" not in outputs["killed"]


@pytest.mark.parametrize("step", ["signals", "signals_run", "signals_nested"])
def test_each_signal_arrives_once(outputs, step):
    assert re.findall(r"count=\d+", outputs[step]) == ["count=2"] * 2
