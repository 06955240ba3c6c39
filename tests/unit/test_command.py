"""What the distspawn command says to a mistaken command line. None of these opens a socket."""

import re

import pytest

from harness import DISTSPAWN, run


def test_help_and_version():
    commands = re.findall(r"^  (\w+) ", run(DISTSPAWN, "--help").out, re.M)
    assert commands == ["run", "status", "plan", "check"]
    assert re.fullmatch(r"distspawn \d+\.\d+\.\d+\n", run(DISTSPAWN, "--version").out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "no command given"),
        ("walk", "unknown command 'walk'"),
        ("run -n", "-n needs a value"),
        ("run --gpusx 0 true", "unknown option --gpusx"),
        ("run --node-rank 0 true", "--node-rank needs --nnodes"),
        ("run --nnodes 2 --node-rank 2 --master n1:1 true", "is not below --nnodes 2"),
        ("run --master n1:65535 true", "a port below 65535"),
        ("run -o off true", "for srun only"),
    ],
)
def test_mistakes(arguments, message):
    assert message in run(DISTSPAWN, *arguments.split(), status=2).err


@pytest.mark.parametrize(
    ("gpus", "message"),
    [
        (",".join(map(str, range(65))), "more than 64 entries"),
        ("GPU-" + "a" * 200, "too long to name a GPU"),
        ("0," * 50000, "longer than"),
    ],
    ids=["many", "long name", "long list"],
)
def test_lists_of_gpus_past_the_limits(gpus, message):
    assert message in run(DISTSPAWN, "plan", env={"CUDA_VISIBLE_DEVICES": gpus}, status=1).err


def test_output_that_cannot_be_written():
    result = run("sh", "-c", f"{DISTSPAWN} --help >/dev/full", status=1)
    assert "cannot write the output: No space" in result.err
