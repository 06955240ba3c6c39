"""Runs the host's own programs in a QEMU guest that has no network, under Debian's kernel."""

import glob
import platform
import re
import shutil
from pathlib import Path

from harness import TOOLS, need, run

KERNEL = TOOLS / "kernel"
ACCOUNTS = {
    "etc/passwd": "root:x:0:0::/:/bin/bash\nuser:x:1000:1000::/:/bin/bash\n",
    "etc/group": "root:x:0:\nuser:x:1000:\n",
}


def find_program(name):
    return shutil.which(name, path="/usr/bin:/usr/sbin:/bin:/sbin")


def make_root(root, init, files, texts):
    """The files keep their paths, and bring their libraries."""
    files = [*files, *map(find_program, ("bash", "busybox", "setpriv"))]
    files += glob.glob("/lib/*/libgcc_s.so.1")
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", *files, status=None).out)
    for name in ("bin", "busybox", "dev", "etc", "proc", "sys", "tmp"):
        (root / name).mkdir(parents=True)
    for path in set(map(Path, [*files, *libraries])):
        (root / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path.relative_to("/"))
    for name in ("bash", "busybox"):
        (root / "bin" / name).symlink_to(f"/usr/bin/{name}")
    for name, text in (ACCOUNTS | texts).items():
        (root / name).write_text(text)
    shutil.copy(init, root / "init")


def boot(folder, options):
    """Returns what the console showed."""
    pack = "chmod -R a+rX . && find . | busybox cpio -o -H newc >../initrd"
    run("sh", "-c", pack, cwd=folder / "root")
    command = ["qemu-system-x86_64", "-accel", "tcg", "-M", "q35", "-nic", "none", "-nographic"]
    command += [*options, "-kernel", KERNEL / "vmlinuz", "-initrd", folder / "initrd"]
    command += ["-no-reboot", "-append", "console=ttyS0 quiet panic=-1"]
    first = run(*command, input="", timeout=900, status=None)
    # QEMU itself now and then crashes while the kernel starts, before anything of ours has run.
    return first.out if first.status == 0 else run(*command, input="", timeout=900).out


def run_steps(folder, steps, init, options, files, texts, prelude=""):
    """Has `init` run each command as an ordinary user, and returns what each printed, by name."""
    need(platform.machine() == "x86_64", "x86-64")
    need(shutil.which("qemu-system-x86_64") and KERNEL.exists(), "QEMU and a kernel")
    user = "setpriv --reuid=1000 --regid=1000 --clear-groups"
    job = "".join(f"echo '<{n}>'; {user} {step}; echo '</{n}>'\n" for n, step in steps.items())
    make_root(folder / "root", init, files, texts | {"job": f"{prelude}\n{job}"})
    console = boot(folder, options)
    outputs = dict(re.findall(r"<(\w+)>(.*?)</\1>", console, re.DOTALL))
    assert outputs.keys() == steps.keys(), console
    return outputs
