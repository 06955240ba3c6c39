"""tests/gpu/run, the script for real GPUs, as it runs on a machine with a single GPU."""

import pytest

from harness import GPU_DOUBLE, GPU_DOUBLE_LIBRARY, SOURCE, need, real_nccl

pytestmark = pytest.mark.xdist_group("gpu-script")


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    need(GPU_DOUBLE_LIBRARY.exists(), "NCCL")
    folder = tmp_path_factory.mktemp("gpu-script")
    return f"CUDA_VISIBLE_DEVICES=0 BUILD_DIR={folder} {SOURCE}/tests/gpu/run"


def test_sums_on_the_double(cluster, script):
    out = cluster.run(f"{GPU_DOUBLE} BENCHMARK_BYTES=4096 {script} sums", timeout=400).out
    assert out.endswith("9 passed, 0 failed\n") and "4096 bytes: ncclAllReduce" in out


def test_communicators_on_the_real_nccl(cluster, script):
    out = cluster.run(f"{real_nccl()} {script} communicator", timeout=400).out
    assert out.endswith("21 passed, 0 failed\n")
