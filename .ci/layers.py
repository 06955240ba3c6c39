"""Checks the structure of the C sources. Run it at the top of the tree, after building in build/.

A module is a .h and .c pair with the files named after it: tcp.h, tcp.c and tcp_serve.c. It
depends on another if it includes its header or uses one of its symbols.
"""

import graphlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder may use only those before it.
LIBRARY = ["base", "net", "topo", "launch", "control", "boot", "coll", "api", "gpu"]
FOLDERS = [*(f"lib/{name}" for name in LIBRARY), "plugin/common", "plugin", "cli"]
# Headers that only one part of the tree may include.
CONFINED = {r"slurm/": "plugin/", r"nccl|cuda|distspawn_nccl": "lib/gpu/"}

Graph = dict[Path, set[Path]]


def module_of(source: Path) -> Path:
    words = source.stem.split("_")
    names = (source.with_name("_".join(words[:n])) for n in range(len(words), 0, -1))
    pairs = (name for name in names if all(name.with_suffix(s).exists() for s in (".h", ".c")))
    return next(pairs, source.with_suffix(""))


def includes(source: Path, openers: str = '<"') -> list[str]:
    return re.findall(f'^#include [{openers}](.*?)[>"]', source.read_text(), re.M)


def symbols(source: Path, kind: str) -> list[str]:
    objects = [Path("build", source.parent, part, f"{source.stem}.o") for part in (".libs", ".")]
    found = next(filter(Path.exists, objects), None)
    if source.suffix != ".c" or not found:  # a header, or a file that this configuration leaves out
        return []
    return subprocess.check_output(["nm", "-gj", kind, found], text=True).split()


def dependencies(sources: list[Path]) -> Graph:
    owners = {name: source for source in sources for name in symbols(source, "--defined-only")}
    if not owners:
        sys.exit("layers: there are no objects in build/; run contrib/quickstart build")
    graph: Graph = {}
    for source in sources:
        roots = source.parent, Path("lib"), Path("plugin")
        # A system's header may have the name of one of ours, as <pmix.h> has.
        headers = {root / name for name in includes(source, '"') for root in roots} & set(sources)
        callees = {owners[name] for name in symbols(source, "--undefined-only") if name in owners}
        module = module_of(source)
        graph.setdefault(module, set()).update(set(map(module_of, headers | callees)) - {module})
    return graph


def faults(sources: list[Path]) -> Iterator[str]:
    if loose := [source for source in sources if str(source.parent) not in FOLDERS]:
        yield from (f"{source} is in none of {', '.join(FOLDERS)}" for source in loose)
        return
    for source in sources:
        for pattern, home in CONFINED.items():
            for name in includes(source):
                if re.match(pattern, name) and not str(source).startswith(home):
                    yield f"{source} includes {name}, which only {home} may"
    graph = dependencies(sources)
    for module, used in graph.items():
        for other in sorted(used):
            if FOLDERS.index(str(other.parent)) > FOLDERS.index(str(module.parent)):
                yield f"{module} uses {other}, which is in a higher layer"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as cycle:
        yield "these depend on each other: " + " <- ".join(map(str, cycle.args[1]))


if __name__ == "__main__":
    files = sorted(path for top in ("lib", "plugin", "cli") for path in Path(top).rglob("*.[ch]"))
    sys.exit("\n".join(f"layers: {fault}" for fault in faults(files)) or None)
