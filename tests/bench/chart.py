"""chart.py FIGURES.json: draws docs/allreduce.svg from what `run.py --json` wrote."""

import json
import sys
from pathlib import Path

PANELS = {"one_node": "Two ranks on one node", "two_nodes": "One rank on each of two nodes"}
WIDTH, HEIGHT, FLOOR, PLOT_HEIGHT, COLUMN = 420, 290, 235, 160, 62


def text(x, y, words, style=""):
    return f'<text x="{x}" y="{y:.0f}" text-anchor="middle" {style}>{words}</text>'


def speedups(table):
    peers = [times for name, times in table.items() if name not in ("distspawn", "memcpy")]
    return [min(theirs) / ours for ours, *theirs in zip(table["distspawn"], *peers)]


def panel(left, title, sizes, ratios, scale):
    yield text(left + WIDTH // 2, 50, title, 'font-weight="bold"')
    for index, (size, ratio) in enumerate(zip(sizes, ratios)):
        x, height = left + 55 + index * COLUMN, ratio * scale
        box = f'x="{x - 20}" y="{FLOOR - height:.0f}" width="40" height="{height:.0f}"'
        yield f'<rect {box} fill="#4477aa"/>'
        yield text(x, FLOOR - max(height, scale) - 6, f"{ratio:.2f}")
        yield text(x, FLOOR + 18, size)
    line = f"M{left + 24} {FLOOR - scale:.0f}h{6 * COLUMN}"
    yield f'<path d="{line}" stroke="black" stroke-dasharray="4 3"/>'


figures = json.loads(Path(sys.argv[1]).read_text())
ratios = {name: speedups(figures[name]) for name in PANELS}
scale = PLOT_HEIGHT / max(map(max, ratios.values()))
size = f'width="{2 * WIDTH}" height="{HEIGHT}"'
print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">')
print(f'<rect {size} fill="white"/>')
print(text(WIDTH, 22, "All-reduce: times as fast as the fastest peer", 'font-size="16"'))
for index, (name, title) in enumerate(PANELS.items()):
    print(*panel(index * WIDTH, title, figures["sizes"], ratios[name], scale), sep="\n")
print(text(WIDTH, HEIGHT - 10, "The dashed line is the fastest peer at each size."))
print("</svg>")
