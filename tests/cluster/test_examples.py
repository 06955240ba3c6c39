"""The batch scripts, as they are in contrib/examples and the README."""

import shutil

import pytest

from harness import BUILD, EXAMPLES, PYTHON, code_blocks, need_torch, soak


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        soak((EXAMPLES / "ddp.sbatch").read_text(), "trained on 4 ranks"),
        ((EXAMPLES / "ddp2.sbatch").read_text(), "2 nodes learnt y = 3.000x + 1.000"),
        (code_blocks("README.md", "bash")[-1], "trained on 4 ranks"),
    ],
    ids=["ddp", "ddp2", "readme"],
)
def test_batch_script(cluster, script, expected):
    need_torch()
    for name in ("ddp.py", "train.py"):
        shutil.copy(EXAMPLES / "ddp.py", cluster.cwd / name)
    (cluster.cwd / "ddp2").symlink_to(BUILD / "contrib/examples/ddp2")
    job = cluster.script("job", script)
    assert expected in cluster.batch(f"PATH={PYTHON.parent}:$PATH sbatch {job}")
