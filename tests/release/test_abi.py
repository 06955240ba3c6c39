"""The libraries' binary interface, against each release's."""

import re
import shutil
from xml.etree import ElementTree

import pytest

from harness import need, run
from release.trees import CORE, CURRENT, NCCL, need_nccl

# Without this, libabigail 2.2 skips functions that the library itself calls from another file.
EXPORTED = "--exported-interfaces-only"
# abidiff's --headers-dir would also hide changes to types from other headers, such as size_t.
# Without drop, it fails a function that takes both a private struct and an enum that has grown.
NOT_PUBLIC = """
[suppress_function]
symbol_version_regexp = _PRIVATE$

[suppress_type]
type_kind = struct
name_regexp = ^distspawn(_nccl)?$
drop = yes
"""


@pytest.fixture(params=[CORE, NCCL])
def library(request):
    if request.param == NCCL:
        need_nccl()
    return request.param


def public_symbols(path):
    """Pairs of name and version. A symbol without a version has an empty one."""
    lines = [line.split() for line in run("nm", "-D", "--defined-only", path).out.splitlines()]
    pairs = [re.fullmatch(r"(\w+)@*(.*)", name).groups() for _, kind, name in lines if kind != "A"]
    symbols = {(name, version) for name, version in pairs if not version.endswith("_PRIVATE")}
    assert symbols
    return symbols


def abi_changes(old, new, folder):
    """abidiff's report of what was changed or removed, or nothing."""
    need(shutil.which("abidiff"), "abidiff, from abigail-tools")
    for path in (old, new):
        need(".debug_info" in run("readelf", "-SW", path).out, f"{path.name} built with -g")
        # Of a function that the debug information leaves out, abidiff compares only the name.
        functions = ElementTree.fromstring(run("abidw", EXPORTED, path).out).iter("function-decl")
        described = {f.get("name") for f in functions if f.get("elf-symbol-id")}
        assert {name for name, _ in public_symbols(path)} <= described
    (folder / "not-public").write_text(NOT_PUBLIC)
    options = [EXPORTED, "--no-default-suppression", "--suppressions", folder / "not-public"]
    result = run("abidiff", *options, "--no-added-syms", "--redundant", old, new, status=None)
    return f"abidiff gave {result.status}:\n{result.out}{result.err}" if result.status else ""


def added_under_old_versions(old, new):
    """With such a function, the loader would accept an old library that lacks it."""
    released = public_symbols(old)
    taken = {version for _, version in released} | {""}
    return {name for name, version in public_symbols(new) - released if version in taken}


def soname(path):
    return re.search(r"SONAME +(.+)", run("objdump", "-p", path).out)[1]


def test_nothing_is_changed_or_removed(release, library, tmp_path):
    report = abi_changes(release.libraries / library, CURRENT.libraries / library, tmp_path)
    assert not report, report


def test_the_soname_is_the_same(release, library):
    assert soname(CURRENT.libraries / library) == soname(release.libraries / library)


def test_new_functions_have_a_new_symbol_version(release, library):
    assert not added_under_old_versions(release.libraries / library, CURRENT.libraries / library)


def test_damage_is_reported(first_release, damaged, tmp_path):
    old, new = first_release.libraries / CORE, damaged.libraries / CORE
    report = abi_changes(old, new, tmp_path)
    assert "[D] 'function int distspawn_spawn(" in report
    assert "type name changed from 'int' to 'long int'" in report
    assert "type name changed from 'unsigned long int' to 'int'" in report
    assert "DISTSPAWN_MIN' from value '2' to '3'" in report
    assert added_under_old_versions(old, new) == {"distspawn_added"}
