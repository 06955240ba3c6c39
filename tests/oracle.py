"""Judges plans from the XML alone. It shares neither code nor method with the planner or hwloc."""

import xml.etree.ElementTree as ElementTree

from harness import ids


def bits(text):
    value = int("".join(word.removeprefix("0x").zfill(8) for word in text.split(",")), 16)
    return {i for i in range(value.bit_length()) if value >> i & 1}


class Oracle:
    def __init__(self, path):
        root = ElementTree.parse(path).getroot().find("object")
        self.allowed = bits(root.get("allowed_cpuset"))
        self.cores, self.near, self.node_of = [], {}, {}
        self._walk(root, self.allowed)

    def _walk(self, element, above):
        cpus = bits(element.get("cpuset", "0")) or above
        if element.get("type") == "Core":
            self.cores.append(cpus)
        elif element.get("type") == "PCIDev":
            self.near[element.get("pci_busid")] = cpus
        elif element.get("type") == "NUMANode":
            for cpu in bits(element.get("cpuset")):
                self.node_of[cpu] = int(element.get("os_index"))
        for child in element.findall("object"):
            self._walk(child, cpus)

    def judge(self, tasks, allowed=None, strict=False):
        allowed = allowed or self.allowed
        cores = [core & allowed for core in self.cores if core & allowed]
        held = [ids(task["cpus"]) for task in tasks]
        near = [set().union(*(self.near[g["pci"]] for g in t["gpus"])) or allowed for t in tasks]
        assert tasks and [task["local_id"] for task in tasks] == list(range(len(tasks)))
        for task, cpus, wanted in zip(tasks, held, near):
            assert cpus and cpus <= allowed
            assert not strict or cpus <= wanted
            nodes = {self.node_of[cpu] for cpu in cpus & wanted or cpus}
            assert ids(task["numa"]) == nodes if cpus & wanted else ids(task["numa"]) <= nodes
        if strict:
            return
        if len(tasks) <= len(allowed):
            assert sum(map(len, held)) == len(set().union(*held)) == len(allowed), "not a partition"
        if len(tasks) <= len(cores):
            self._judge_whole_cores(cores, held, near)

    @staticmethod
    def _judge_whole_cores(cores, held, near):
        share, spare = divmod(len(cores), len(held))
        owned = [[core for core in cores if core & cpus] for cpus in held]
        for cpus, mine in zip(held, owned):
            assert set().union(*mine) == cpus, "a core is split"
            assert len(mine) in (share, share + 1)
        counts = [sum(core <= wanted for core in mine) for mine, wanted in zip(owned, near)]
        assert sum(counts) == most_near_cores(cores, near, share, spare)
        for count, wanted in zip(counts, near):
            assert all(abs(count - c) <= 1 for c, w in zip(counts, near) if w == wanted), "uneven"


def most_near_cores(cores, near, share, spare):
    """By the max-flow min-cut theorem: the cheapest way to account for every kind of task."""
    kinds = list({frozenset(wanted): None for wanted in near})
    best = len(cores)
    for chosen in range(1 << len(kinds)):
        by_cores = set().union(*(kind for i, kind in enumerate(kinds) if chosen >> i & 1))
        others = sum(not chosen >> kinds.index(wanted) & 1 for wanted in near)
        cut = sum(core <= by_cores for core in cores) + others * share + min(others, spare)
        best = min(best, cut)
    return best
