"""Finds the licences of the libraries that auditwheel will bundle, which it does not do itself."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

# Our own libraries, and those that auditwheel expects every machine to have.
NOT_BUNDLED = re.compile(r"(libdistspawn.*|ld-.*|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z))\.so.*")


def output_of(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else ""


def from_dpkg(library: Path) -> list[Path]:
    """Debian's copyright file names the common licences, whose text is kept elsewhere."""
    # dpkg may know the file under /lib and not /usr/lib.
    owner = output_of("dpkg-query", "--search", "*" + str(library).removeprefix("/usr"))
    summary = Path("/usr/share/doc", owner.partition(":")[0], "copyright")
    if not owner or not summary.exists():
        return []
    common = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", summary.read_text("utf-8"))
    return [summary, *filter(Path.exists, map(Path, common))]


def from_rpm(library: Path) -> list[Path]:
    listed = output_of("rpm", "--query", "--licensefiles", "--file", str(library))
    return list(filter(Path.is_file, map(Path, listed.splitlines())))


def collect(programs: list[Path]) -> dict[str, Path]:
    """The licences of all that the programs load, each under a name such as libnuma/copyright."""
    licenses: dict[str, Path] = {}
    loaded = "".join(output_of("ldd", str(program)) for program in programs)
    for library in sorted({Path(path).resolve() for path in re.findall(r"=> (/.*) \(", loaded)}):
        if NOT_BUNDLED.fullmatch(library.name):
            continue
        files = from_dpkg(library) or from_rpm(library)
        if not files:
            print(
                f"distspawn: no package has a licence for {library}; add it by hand if you "
                "bundle that library and pass the wheel on",
                file=sys.stderr,
            )
        licenses |= {f"{library.name.partition('.')[0]}/{file.name}": file for file in files}
    return licenses
