"""The torch.distributed backend against Gloo."""

import json
import statistics

from timing import FROM_PYTHON, interleave, run, target

SIZES = {"4 KiB": 4 << 10, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "4 MiB": 4 << 20}
SIZES["24 MiB"] = 24 << 20
RANK = FROM_PYTHON.replace("from_python.py", "backend_rank.py")


def backend(repeats):
    sizes = " ".join(map(str, SIZES.values()))
    step = f"srun --distspawn -N1 -n2 {RANK}"
    contestants = {name: f"{step} {name.lower()} {sizes}" for name in ("distspawn", "Gloo")}
    samples = interleave(contestants, lambda command: json.loads(run(command)), repeats)
    print(f"\nThe backend, two ranks on one node: microseconds, medians of {repeats}")
    print(" " * 30 + "".join(f"{size:>11}" for size in SIZES))
    tables, ratios = {}, []
    for collective in samples["Gloo"][0]:
        table = tables[collective] = {
            name: list(map(statistics.median, zip(*(times[collective] for times in runs))))
            for name, runs in samples.items()
        }
        leads = [theirs / ours for ours, theirs in zip(table["distspawn"], table["Gloo"])]
        ratios += leads
        for name, row in [*table.items(), ("Gloo / ours", leads)]:
            print(f"  {collective:16}{name:12}" + "".join(f"{value:11.1f}" for value in row))
    mean, least = statistics.geometric_mean(ratios), min(ratios)
    print(f"  geometric mean {mean:.2f}, least {least:.2f}; targets 5 and 1.0: ", end="")
    print(target(mean >= 5 and least >= 1))
    return tables
