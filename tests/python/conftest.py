"""The Python package, as a wheel that is installed outside the checkout."""

import shutil

import pytest

from harness import BUILD, PYTHON, SOURCE, need_torch, run


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    need_torch()
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(SOURCE / "contrib/python", folder / "source")
    pip, offline = [PYTHON, "-m", "pip", "-q"], ["--no-index", "--no-build-isolation"]
    run(*pip, "wheel", *offline, "-w", folder, folder / "source")
    run(*pip, "install", *offline, "--target", folder / "site", *folder.glob("*-none-any.whl"))
    return folder / "site"


@pytest.fixture(scope="session")
def python(installed):
    library = BUILD / "lib/.libs/libdistspawn.so.0"
    return f"env PYTHONPATH={installed} DISTSPAWN_LIBRARY={library} {PYTHON}"
