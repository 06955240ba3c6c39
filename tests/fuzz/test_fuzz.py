"""A short, seeded run of each libFuzzer target. DISTSPAWN_FUZZ_RUNS makes it longer."""

import os
import re
import struct
from pathlib import Path

import pytest

from harness import sanitized

HERE = Path(__file__).parent
RUNS = int(os.environ.get("DISTSPAWN_FUZZ_RUNS", 10000))

PEER_INFO = struct.pack("<4i144x2i", 0, 0, 2, 0, 0, 1)
SEEDS = {
    "addresses": [b"[::1]:29500", b"n1,n2,4000,4001,1", b"distspawn-rendezvous-1 4000 secret n1"],
    "environment": [
        b"RANK=1\nWORLD_SIZE=2\nLOCAL_RANK=0\nMASTER_ADDR=a\nMASTER_PORT=9\nCUDA_VISIBLE_DEVICES=0",
        b"SLURM_STEP_NUM_TASKS=2\nSLURM_PROCID=1\nSLURM_STEP_ID=0\nSLURM_LOCALID=0\nPMIX_RANK=1",
    ],
    "coordinator": [struct.pack("<3i512x3i512x", 1, 2, 4, 7, 10, 3)],
    "hello": [struct.pack("<4i160s4i144x4s", 1, 2, 0, 1000, b"n2", 0, 1, 0, 4, b"addr")],
    "lists": [b"0-7,64-71", b"GPU-1234,MIG-5678,2", b"gpu[07-09,12],x"],
    "listener": [struct.pack("24s128s8s", b"fuzz", b"secret", b"hello")],
    "channel": [struct.pack("<3i256s512s", kind, 0, 7, b"n1", b"10.0.0.1") for kind in (0, 2)],
    "reply": [struct.pack("<iI", 0, len(PEER_INFO)) + PEER_INFO],
    "reports": [
        b"GPU UUID: \t GPU-12\nlocation_id 256\n",
        b'\xef\xbb\xbf<?xml?>\r\n<topology a="b">',
    ],
    "words": [
        b"node,bind=strict,ports=4000-4100,iface=ib0,no-share,topology=/a b",
        b"timeout=5,rendezvous=tcp://n1:29500",
        b"-n 2 --gpus=0,1 --nnodes 2 --node-rank 0 --master n1:29500 -o verbose -- true",
    ],
}


@pytest.mark.xdist_group("sanitized")
@pytest.mark.parametrize("target", sorted(path.stem for path in HERE.glob("*.c")))
def test_fuzz(cluster, target):
    fuzzer = sanitized(f"fuzz-{target}")
    (cluster.cwd / "corpus").mkdir()
    for index, seed in enumerate(SEEDS[target]):
        (cluster.cwd / f"corpus/{index}").write_bytes(seed)
    command = f"{fuzzer} -seed=1 -runs={RUNS} -max_len=20000 -close_fd_mask=2 corpus"
    log = cluster.run(command, timeout=60 + RUNS // 500).err
    assert f"Done {RUNS} runs" in log and int(re.findall(r"cov: (\d+)", log)[-1]) > 20
