"""Boots the host's own Slurm and our plugin in QEMU, on a kernel with two real NUMA nodes."""

import glob
import platform
import re
import shutil
from pathlib import Path

from harness import COUNTER, DISTSPAWN, PLUGIN, SCENARIO, TOOLS, need, run

KERNEL = TOOLS / "vmlinuz"
PROGRAMS = ["bash", "busybox", "munged", "setpriv"]
PROGRAMS += ["slurmctld", "slurmd", "slurmstepd", "srun", "sinfo", "salloc", "scancel", "squeue"]

FILES = {
    "etc/passwd": "root:x:0:0::/:/bin/bash\nuser:x:1000:1000::/:/bin/bash\n",
    "etc/group": "root:x:0:\nuser:x:1000:\n",
    "etc/hosts": "127.0.0.1 localhost\n10.77.0.1 guest\n",
    "etc/gres.conf": "".join(
        f"Name=gpu File=/dev/nvidia{minor} Cores={cores}\n"
        for minor, cores in enumerate(["0-1", "2-3"] * 2)
    ),
    "etc/plugstack.conf": f"optional {PLUGIN}\n",
    "etc/slurm.conf": """ClusterName=guest
SlurmctldHost=guest
StateSaveLocation=/tmp/state
SlurmdSpoolDir=/tmp/spool
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
SlurmctldLogFile=/tmp/slurmctld.log
SlurmdLogFile=/tmp/slurmd.log
MailProg=/bin/bash
MessageTimeout=60
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup,task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
GresTypes=gpu
NodeName=guest Sockets=2 CoresPerSocket=2 ThreadsPerCore=1 RealMemory=600 Gres=gpu:4
PartitionName=main Nodes=ALL Default=YES
""",
}


def machine_options():
    """CPUs 0-1 are node 0 and CPUs 2-3 are node 1. In PCI order the GPUs are on 1, 0, 1 and 0."""
    options = "-accel tcg -M q35 -nic none -nographic -no-reboot -m 1G -smp 4,sockets=2,cores=2"
    for node in (0, 1):
        options += (
            f" -object memory-backend-ram,id=ram{node},size=512M"
            f" -numa node,nodeid={node},cpus={2 * node}-{2 * node + 1},memdev=ram{node}"
        )
    for gpu, node in enumerate((1, 0, 1, 0)):
        options += (
            f" -device pxb-pcie,id=host{gpu},bus=pcie.0,bus_nr={32 * (gpu + 1)},numa_node={node}"
            f" -device pcie-root-port,id=port{gpu},bus=host{gpu},chassis={gpu + 1}"
            f" -blockdev null-co,node-name=disk{gpu}"
            f" -device virtio-blk-pci,drive=disk{gpu},bus=port{gpu},class=0x0302"
        )
    return options.split()


def host_files():
    programs = [shutil.which(name, path="/usr/bin:/usr/sbin:/bin:/sbin") for name in PROGRAMS]
    slurm_plugins = [
        path
        for path in glob.glob("/usr/lib/*/slurm-wlm/*.so")
        if not re.search("pmix|lua|openapi|rest_|mysql|cray|serializer_yaml|hdf5", path)
    ]
    binaries = [*programs, *slurm_plugins, *glob.glob("/lib/*/libgcc_s.so.1")]
    binaries += [PLUGIN, PLUGIN.with_name("distspawn-supervisor"), SCENARIO, COUNTER, DISTSPAWN]
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", *binaries, status=None).out)
    return {Path(path) for path in [*binaries, *libraries]}


def boot(folder, job, cgroup_conf):
    """Runs the script as root in the guest, and returns what the console showed."""
    root = folder / "root"
    for name in ("bin", "busybox", "dev", "etc", "proc", "sys", "tmp"):
        (root / name).mkdir(parents=True)
    for path in host_files():
        (root / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path.relative_to("/"))
    for name in ("bash", "busybox"):
        (root / "bin" / name).symlink_to(f"/usr/bin/{name}")
    for name, text in (FILES | {"job": job, "etc/cgroup.conf": cgroup_conf}).items():
        (root / name).write_text(text)
    shutil.copy(Path(__file__).with_name("init"), root)
    run("sh", "-c", "chmod -R a+rX . && find . | busybox cpio -o -H newc >../initrd", cwd=root)
    kernel = [
        "-kernel",
        KERNEL,
        "-initrd",
        folder / "initrd",
        "-append",
        "console=ttyS0 quiet panic=-1",
    ]
    command = "qemu-system-x86_64", *machine_options(), *kernel
    first = run(*command, input="", timeout=600, status=None)
    # QEMU itself now and then crashes while the kernel starts, before anything of ours has run.
    return first.out if first.status == 0 else run(*command, input="", timeout=600).out


def run_steps(folder, steps, cgroup_conf, prelude=""):
    """Runs each command as an ordinary user, and returns what each printed, by its name."""
    need(platform.machine() == "x86_64" and PLUGIN.exists(), "the plugin, on x86-64")
    need(shutil.which("qemu-system-x86_64") and KERNEL.exists(), "QEMU and a kernel")
    user = "setpriv --reuid=1000 --regid=1000 --clear-groups"
    job = "".join(f"echo '<{n}>'; {user} {step}; echo '</{n}>'\n" for n, step in steps.items())
    console = boot(folder, f"{prelude}\n{job}", cgroup_conf)
    outputs = dict(re.findall(r"<(\w+)>(.*?)</\1>", console, re.DOTALL))
    assert outputs.keys() == steps.keys(), console
    return outputs
