"""The benchmarks. `make bench` runs this inside a private cluster of four nodes."""

import argparse
import json
import os
import re
import statistics
import sys
import time
from pathlib import Path

import bad_node
import failures
import hangs
import restarts
from timing import FROM_PYTHON, HERE, PYTHON, SCRATCH, TOOLS, interleave, race, run, target

sys.path.insert(0, str(HERE.parent))

from topologies import Machine, gpus  # noqa: E402

SIZES = [8, 4 << 10, 64 << 10, 1 << 20, 25 << 20, 128 << 20]
MPICH = TOOLS / "mpich/bin"
OURS = "tests/bench/allreduce"
GLOO = f"{PYTHON} {HERE}/gloo_allreduce.py"
OPEN_MPI = f"{SCRATCH}/openmpi"


def size_name(size):
    return next(f"{size >> s} {u}" for s, u in ((20, "MiB"), (10, "KiB"), (0, "B")) if size >> s)


def microseconds_by_size(command):
    lines = run(f"{command} {' '.join(map(str, SIZES))}").splitlines()
    times = dict(line.split() for line in lines)
    return [float(times[str(size)]) for size in SIZES]


def sweep(title, contestants, repeats, measure=microseconds_by_size):
    """Returns the table, and at each size the fastest peer's time over ours."""
    if not MPICH.exists():
        print("\nMPICH is left out; contrib/quickstart bench installs it")
        contestants = {name: how for name, how in contestants.items() if "MPICH" not in name}
    samples = interleave(contestants, measure, repeats)
    table = {name: list(map(statistics.median, zip(*runs))) for name, runs in samples.items()}
    peers = [times for name, times in table.items() if name not in ("distspawn", "memcpy")]
    ratios = [min(theirs) / ours for ours, *theirs in zip(table["distspawn"], *peers)]
    print(f"\n{title}: microseconds, medians of {repeats}")
    print(" " * 22 + "".join(f"{size_name(size):>11}" for size in SIZES))
    for name, row in [*table.items(), ("fastest peer / ours", ratios)]:
        print(f"  {name:20}" + "".join(f"{value:11.{2 if value < 100 else 0}f}" for value in row))
    return table, statistics.geometric_mean(ratios), min(ratios)


def build_peers():
    source = f"-O2 -DWITH_MPI {HERE}/allreduce.c"
    run(f"mpicc.openmpi {source} -o {OPEN_MPI}")
    if MPICH.exists():
        run(f"env MPICH_CC=cc {MPICH}/mpicc {source} -Wl,-rpath,{MPICH}/../lib -o {SCRATCH}/mpich")


def launch(repeats):
    step = "-N4 -n8 --gpus-per-node=2"
    topology = Machine(packages=os.cpu_count(), devices=gpus(1, 0)).write(SCRATCH / "node.xml")
    contestants = {
        "srun": "srun -N4 -n8 true",
        "srun --distspawn": "srun --distspawn -N4 -n8 true",
        "srun, with GPUs": f"srun {step} true",
        "placed near GPUs": f"srun --distspawn=topology={topology},mem=none {step} true",
    }
    times = list(race("Launching 8 tasks on 4 nodes", contestants, repeats * 10).values())
    for ratio in (times[1] / times[0], times[3] / times[2]):
        print(f"  {ratio:.3f} times a bare srun; target 1.10 at most: {target(ratio <= 1.1)}")
    return times


def torch_start(repeats):
    def until_first_allreduce(command):
        begin = time.time()
        return float(run(command).split()[1]) - begin

    torchrun = (
        f"{PYTHON} -m torch.distributed.run --nnodes=2 --nproc-per-node=2 "
        f"--node-rank=$SLURM_NODEID --master-addr=n1 --master-port=29500 {HERE}/gloo_allreduce.py"
    )
    contestants = {
        "srun --distspawn": f"srun --distspawn -N2 -n4 -w n1,n2 {GLOO}",
        "srun torchrun": f"srun -N2 -n2 -c2 -w n1,n2 sh -c '{torchrun}'",
    }
    title = "PyTorch's first all-reduce, 4 ranks on 2 nodes"
    ours, theirs = race(title, contestants, repeats, until_first_allreduce).values()
    print(f"  {theirs / ours:.2f} times as soon; target 1.5: {target(theirs / ours >= 1.5)}")
    return ours, theirs


def plan(repeats):
    machine = Machine(nodes=4, cores=32, threads=2, devices=gpus(*[3, 1, 0, 2, 7, 5, 4, 6] * 2))
    command = f"tests/bench/plan {machine.write(SCRATCH / 'large.xml')}"
    title = "Planning 16 GPUs on 512 hardware threads"
    (time,) = race(title, {"plan": command}, repeats, lambda c: float(run(c)) / 1000).values()
    print(f"  target under 5 ms: {target(time < 0.005)}")
    return time


def one_node(repeats):
    step = "-N1 -n2"
    contestants = {
        "distspawn": f"srun --distspawn {step} {OURS}",
        "Open MPI": f"srun --mpi=pmix {step} {OPEN_MPI}",
        "MPICH": f"{MPICH}/mpiexec -launcher fork -bind-to core -n 2 {SCRATCH}/mpich",
        "Gloo": f"srun --distspawn {step} {GLOO}",
        "memcpy": f"srun --distspawn {step} {OURS} memcpy",
    }
    table, mean, least = sweep("Two ranks on one node", contestants, repeats)
    print(f"  geometric mean {mean:.2f}, least {least:.2f}; targets 2.0 and 1.0: ", end="")
    print(target(mean >= 2 and least >= 1))
    return table


def bytes_sent(node):
    return int(run(f"on-node {node} cat /sys/class/net/eth0/statistics/tx_bytes"))


def two_nodes(repeats):
    def over_the_network(command):
        before = bytes_sent("n1")
        times = microseconds_by_size(command)
        if bytes_sent("n1") - before < 3 * SIZES[-1]:  # the nodes share a kernel
            sys.exit(f"{command} did not use the network")
        return times

    # Each node believes that it has the whole machine, and would choose the same core.
    step = "srun --mpi=pmix -N2 -n2 -c2 -w n1,n2"
    pin = """sh -c 'exec taskset -c $SLURM_PROCID "$0" "$@"'"""
    ucx = "OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any"
    contestants = {
        "distspawn": f"{step} {pin} {OURS}",
        "Open MPI, TCP": f"env OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self {step} {pin} {OPEN_MPI}",
        "Open MPI, UCX": f"env {ucx} UCX_TLS=tcp,self {step} {pin} {OPEN_MPI}",
    }
    table, mean, least = sweep(
        "One rank on each of two nodes", contestants, repeats, over_the_network
    )
    print(f"  geometric mean {mean:.2f}, least {least:.2f}; targets 1.1 and 0.9: ", end="")
    print(target(mean >= 1.1 and least >= 0.9))
    return table


def crowded(repeats):
    step = "-N1 -n4 --overcommit"
    pin = """sh -c 'exec taskset -c $((${SLURM_PROCID:-$PMI_RANK} % 2)) "$0" "$@"'"""
    # MPICH's shared-memory collectives never yield, and would take minutes for a large message.
    polite = "env MPIR_CVAR_POLLS_BEFORE_YIELD=1 MPIR_CVAR_DEVICE_COLLECTIVES=none"
    yielding = "OMPI_MCA_mpi_yield_when_idle=1"
    mpich = f"{MPICH}/mpiexec -launcher fork -n 4 {pin} {SCRATCH}/mpich"
    contestants = {
        "distspawn": f"srun --mpi=pmix {step} {pin} {OURS}",
        "Open MPI, yielding": f"env {yielding} srun --mpi=pmix {step} {pin} {OPEN_MPI}",
        "MPICH, yielding": f"{polite} {mpich}",
        "Gloo": f"srun --distspawn {step} {pin} {GLOO}",
    }
    table, mean, least = sweep("Four ranks on two cores", contestants, repeats)
    print(f"  geometric mean {mean:.2f}, least {least:.2f}; target ahead: {target(least > 1)}")
    return table


def start(repeats):
    step = "srun --mpi=pmix -N4 -n8"
    contestants = {"distspawn": f"{step} {OURS}", "Open MPI": f"{step} {OPEN_MPI}"}
    title = "Start, first all-reduce and finish, 8 ranks on 4 nodes"
    ours, theirs = race(title, contestants, repeats * 3).values()
    print(f"  {theirs / ours:.2f} times as fast; target 1.5: {target(theirs / ours >= 1.5)}")
    return ours, theirs


def launcher(repeats):
    command = "tests/programs/distspawn run -n 2"
    torchrun = f"{PYTHON} -m torch.distributed.run --nproc-per-node=2 --no-python"
    contestants = {"distspawn run": f"{command} true", "torchrun": f"{torchrun} true"}
    ours, theirs = race("Running true twice", contestants, repeats).values()
    print(f"  {theirs / ours:.0f} times as fast; target 20: {target(theirs / ours >= 20)}")
    # The largest of the launcher, its supervisor and the workers.
    run(f"time -f %M -o {SCRATCH}/kib {command} true")
    mib = int((SCRATCH / "kib").read_text()) / 1024
    print(f"  {mib:.1f} MiB resident; target under 10: {target(mib < 10)}")
    return ours, theirs, mib


def python(repeats):
    step = f"srun --distspawn -N1 -n2 {FROM_PYTHON}"
    ratios = {}
    for work, title in [("allreduce", "25 MiB from Python"), ("step", "A DDP training step")]:
        contestants = {name: f"{step} {work} {name}" for name in ("distspawn", "Gloo")}
        ours, theirs = race(title, contestants, repeats, lambda c: float(run(c))).values()
        ratios[work] = theirs / ours
        goal = f"; target 3: {target(theirs / ours >= 3)}" if work == "allreduce" else ""
        print(f"  {theirs / ours:.2f} times as fast{goal}")
    return ratios


def nccl_call(repeats):
    stand_in = Path.cwd() / "tests/gpu/.libs/libnvidia-ml.so.1"
    if not stand_in.exists():
        print("\nThe cost of an NCCL call is left out, as this build has no NCCL")
        return None
    step = "srun --distspawn --mpi=pmix -N1 -n2 --gpus-per-node=2"
    command = f"{step} env LD_PRELOAD={stand_in} tests/gpu/benchmark calls"
    runs = [map(float, re.findall(r"\d+\.\d+", run(command))) for _ in range(repeats)]
    theirs, ours, ratio = map(statistics.median, zip(*runs))
    print(f"\nQueueing an all-reduce, real NCCL over the CUDA stand-in, medians of {repeats}")
    print(f"  {'plain ncclAllReduce':28}{theirs:10.3f} us\n  {'distspawn':28}{ours:10.3f} us")
    print(f"  {ratio:.3f} times as long; target 1.1 at most: {target(ratio <= 1.1)}")
    return ratio


def main():
    benchmarks = [launch, torch_start, plan, one_node, two_nodes, crowded, start, launcher, python]
    benchmarks += [nccl_call, failures.ending, failures.at_rest, failures.coordinator]
    benchmarks += [hangs.watching, hangs.status]
    usual = [benchmark.__name__ for benchmark in benchmarks]
    benchmarks += [failures.verdicts, hangs.hangs, hangs.false_alarms]
    benchmarks += [restarts.recovery, bad_node.bad_node]
    names = [benchmark.__name__ for benchmark in benchmarks]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"of {', '.join(names)} (default: all but the last five)"
    )
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--json", type=Path, help="also write the figures here, for chart.py")
    arguments = parser.parse_args()
    if set(arguments.names) - set(names):
        parser.error(f"the benchmarks are {', '.join(names)}")
    build_peers()
    results = {
        benchmark.__name__: benchmark(arguments.repeats)
        for benchmark in benchmarks
        if benchmark.__name__ in (arguments.names or usual)
    }
    if arguments.json:
        arguments.json.write_text(json.dumps({"sizes": list(map(size_name, SIZES))} | results))


if __name__ == "__main__":
    main()
