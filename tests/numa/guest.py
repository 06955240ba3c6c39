"""Boots the host's own Slurm and our plugin in QEMU, on a kernel with two real NUMA nodes."""

import glob
import re
from pathlib import Path

import qemu
from harness import COUNTER, DISTSPAWN, PLUGIN, SCENARIO, need

PROGRAMS = [
    "munged",
    "slurmctld",
    "slurmd",
    "slurmstepd",
    "srun",
    "sinfo",
    "salloc",
    "scancel",
    "squeue",
]

FILES = {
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
    options = "-m 1G -smp 4,sockets=2,cores=2"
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


def slurm_files():
    plugins = [
        path
        for path in glob.glob("/usr/lib/*/slurm-wlm/*.so")
        if not re.search("pmix|lua|openapi|rest_|mysql|cray|serializer_yaml|hdf5", path)
    ]
    ours = [PLUGIN, PLUGIN.with_name("distspawn-supervisor"), SCENARIO, COUNTER, DISTSPAWN]
    return [*map(qemu.find_program, PROGRAMS), *plugins, *ours]


def run_steps(folder, steps, cgroup_conf, prelude=""):
    """Runs each command as an ordinary user, and returns what each printed, by its name."""
    need(PLUGIN.exists(), "the plugin")
    texts = FILES | {"etc/cgroup.conf": cgroup_conf}
    init = Path(__file__).with_name("init")
    return qemu.run_steps(folder, steps, init, machine_options(), slurm_files(), texts, prelude)
