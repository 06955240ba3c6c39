"""What `make installcheck` runs, and so `make distcheck`: jobs on the installed copy."""

import os
from pathlib import Path

import pytest

from harness import BUILD, DS, code_blocks

PREFIX = Path(os.environ["DISTSPAWN_PREFIX"])


@pytest.fixture
def installed(boot):
    """A cluster that loads the installed plugin, and cannot see the build folder."""
    plugin = (PREFIX / "share/distspawn/plugstack.conf").read_text().split()[-1]
    cluster = boot(f"--plugin {plugin}")
    hide = f"mount -t tmpfs tmpfs {BUILD}"
    cluster.run(f"on-node n1 {hide} && on-node n2 {hide} && {hide}")
    return cluster


def test_the_main_job(installed):
    assert installed.tasks(f"{DS} -N2 -n3").values("RANK") == "0 1 2"
    assert "GB/s" in installed.run(f"{DS} -N2 -n3 {PREFIX}/bin/distspawn check").out


def test_the_manuals_program(installed):
    (installed.cwd / "sum.c").write_text(code_blocks("docs/library.md", "c")[0])
    paths = f"export PKG_CONFIG_PATH={PREFIX}/lib/pkgconfig LD_LIBRARY_PATH={PREFIX}/lib"
    out = installed.run(f"set -e; {paths}; {code_blocks('docs/library.md', 'sh')[0]}").out
    assert sorted(out.splitlines()) == ["rank 0 of 2", "rank 1 of 2"]
