"""Copies that are built and installed outside the checkout."""

import os

import pytest

from harness import BUILD, DS, SOURCE, code_blocks, run

JOBS = f"-j{os.cpu_count()}"
ENVIRONMENT = {name: value for name, value in os.environ.items() if "MAKE" not in name}


def shell(script, cwd):
    return run("bash", "-ec", script, cwd=cwd, env=ENVIRONMENT, timeout=900)


@pytest.mark.parametrize(
    "fetch",
    [
        f"git clone -q file://{SOURCE} source && autoreconf -i source",
        f"make -sC {BUILD} dist && mkdir source && "
        f"tar -C source --strip-components=1 -xf {BUILD}/distspawn-*.tar.gz",
    ],
    ids=["git", "tarball"],
)
def test_an_installed_copy_runs_the_main_job(boot, tmp_path, fetch):
    prefix = tmp_path / "prefix"
    configure = f"../source/configure --prefix={prefix} CFLAGS=-O0"
    shell(f"{fetch}; mkdir build; cd build; {configure}; make {JOBS} install", tmp_path)
    shell("rm -r source build", tmp_path)
    plugin = (prefix / "share/distspawn/plugstack.conf").read_text().split()[-1]
    cluster = boot(f"--plugin {plugin}")
    assert cluster.tasks(f"{DS} -N2 -n3").values("RANK") == "0 1 2"
    cluster.run(f"{DS} -N2 -n3 {prefix}/bin/distspawn check")

    (tmp_path / "sum.c").write_text(code_blocks("docs/library.md", "c")[0])
    paths = f"export PKG_CONFIG_PATH={prefix}/lib/pkgconfig LD_LIBRARY_PATH={prefix}/lib"
    out = cluster.run(f"set -e; {paths}; {code_blocks('docs/library.md', 'sh')[0]}").out
    assert sorted(out.splitlines()) == ["rank 0 of 2", "rank 1 of 2"]


def test_distcheck():
    out = shell(f"make {JOBS} distcheck DISTCHECK_CONFIGURE_FLAGS=CFLAGS=-O0", BUILD).out
    assert "ready for distribution" in out


def test_without_any_optional_part(cluster):
    options = "--enable-werror --without-slurm --without-pmix --without-ucx --without-nccl"
    shell(f"{SOURCE}/configure {options} CFLAGS=-O0; make {JOBS}", cluster.cwd)
    assert not list(cluster.cwd.glob("*/.libs/*nccl*")) and not list(
        cluster.cwd.glob("plugin/*.la")
    )
    hello = "contrib/examples/hello"
    cluster.run(f"cli/distspawn run -n 2 {hello}")
    assert "UCX" in cluster.run(f"{DS} -N2 {hello}", status=1).err
