"""Clusters whose names, addresses and interfaces are out of the ordinary."""

import pytest

from harness import DS, EXAMPLES, FAILURE, PYTHON, RUN, SCENARIO, need_torch

LAUNCHERS = [
    f"{DS} -N2 -n3",
    f"{DS} --mpi=pmix -N2 -n3",
    f"srun -N2 -n2 --distspawn=node {RUN} -n2",
]

# As Debian's installer and Docker leave a machine. The bridge has one address on every node.
WORKSTATION = """
sed "s/.*\\b$1\\$/127.0.1.1 $1/" /etc/hosts >"hosts.$1"
mount --bind "hosts.$1" /etc/hosts
getent hosts "$1" | grep -q 127.0.1.1 || exit
ip link add docker0 type veth peer name container
ip address add 172.17.0.1/16 dev docker0
ip link set docker0 up && ip link set container up
"""

SECOND_NETWORK = """set -e
ip link add fabric up type bridge
for i in 1 2; do
    on-node n$i ip link add ib0 type veth peer name fast$i netns 1
    on-node n$i ip address add $1$i/24 dev ib0 $2
    on-node n$i ip link set ib0 up
    ip link set fast$i master fabric up
done
"""


def expect_jobs_to_run(cluster, launchers):
    need_torch()
    for launcher in launchers:
        ranks = cluster.run(f"INIT=timeout=20 {launcher} {SCENARIO} who").records
        assert {(rank["rc"], rank["error"]) for rank in ranks} == {(0, "")}, launcher
    assert (
        "trained on" in cluster.run(f"{launchers[0]} {PYTHON} {EXAMPLES}/ddp.py", timeout=120).out
    )


def bytes_sent(cluster, interface):
    line = cluster.run(f"on-node n2 grep {interface}: /proc/self/net/dev").out
    return int(line.split(":")[1].split()[8])


def test_own_name_is_loopback_and_docker_is_installed(boot):
    cluster = boot()
    script = cluster.script("workstation", WORKSTATION)
    cluster.run(f"on-node n1 {script} n1 && on-node n2 {script} n2")
    from_a_node = f"salloc -N2 -n4 on-node n1 {DS} -n3"
    others = [from_a_node, "srun --mpi=pmix -N2", f"srun -N2 {RUN} -n2"]
    expect_jobs_to_run(cluster, LAUNCHERS + others)
    assert cluster.tasks(from_a_node).values("GLOO_SOCKET_IFNAME") == "eth0 eth0 eth0"
    assert (
        cluster.tasks(f"GLOO_SOCKET_IFNAME=mine {DS} -N2").values("GLOO_SOCKET_IFNAME")
        == "mine mine"
    )


@pytest.mark.parametrize(("kind", "start"), [("ipv4", "10."), ("ipv6", "fd")])
def test_names_do_not_resolve(boot, kind, start):
    cluster = boot(f"--addresses {kind}")
    cluster.run("on-node n2 getent hosts n1", status=FAILURE)
    tasks = cluster.tasks("PATH=/nowhere $(which srun) --distspawn -N2 /usr/bin/env PATH=/usr/bin")
    (master,) = {task["MASTER_ADDR"] for task in tasks}
    assert master.startswith(start) and master in cluster.run("on-node n1 ip address").out
    assert tasks[0]["JAX_COORDINATOR_ADDRESS"].startswith(
        f"[{master}]:" if kind == "ipv6" else master
    )
    expect_jobs_to_run(cluster, LAUNCHERS)


@pytest.mark.parametrize(("prefix", "flags"), [("192.168.9.", ""), ("fd99::", "nodad")])
def test_second_interface(boot, prefix, flags):
    cluster = boot()
    cluster.run(f"{cluster.script('network', SECOND_NETWORK)} {prefix} {flags}")
    launchers = [
        f"{DS}=iface=ib0 -N2 -n3",
        f"{DS}=iface=ib0 --mpi=pmix -N2",
        f"srun -N2 {RUN} -o iface=ib0",
    ]
    for launcher in launchers:
        for task in cluster.tasks(launcher):
            assert task["MASTER_ADDR"] == f"{prefix}1"
            assert (task["GLOO_SOCKET_IFNAME"], task["NCCL_SOCKET_IFNAME"]) == ("ib0", "ib0")
        before = {name: bytes_sent(cluster, name) for name in ("eth0", "ib0")}
        cluster.run(f"{launcher} {SCENARIO} footprint {4 << 20}")
        assert bytes_sent(cluster, "ib0") - before["ib0"] > 8 << 20
        assert bytes_sent(cluster, "eth0") - before["eth0"] < 1 << 20
    expect_jobs_to_run(cluster, launchers)


def test_an_interface_that_one_node_lacks_or_cannot_use(boot):
    cluster = boot()
    add = "ip link add ib0 up type veth peer name other && ip link set other up"
    cluster.run(f"on-node n1 bash -c '{add} && ip address add 192.168.9.1/24 dev ib0'")
    (line,) = cluster.run(f"{DS}=iface=ib0 -N2 sleep 600", status=FAILURE).messages
    assert "n2" in line and "ib0" in line and "eth0" in line
    cluster.run(f"on-node n2 bash -c '{add}'")  # which has a link-local address at most
    (line,) = cluster.run(f"{DS}=iface=ib0 -N2 sleep 600", status=FAILURE).messages
    assert "n2" in line and "ib0" in line
