"""Draw the README's chart from the figures of `scripts/bench --json`: `chart.py FIGURES.json OUT.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

# The start of a figure's name, its peer, and its label.
SHOWN = [
    ("10,000 idempotent steps, command", "Ray", "10,000 wasm steps, against Ray's no-op tasks"),
    ("10,000 idempotent steps, command", "LangGraph", "The same, against LangGraph in one process"),
    ("Chain of 1,000, command", "Ray", "A chain of 1,000 steps, against Ray"),
    ("a confined `true`", "bubblewrap", "A confined command, against bubblewrap"),
    ("a confined `true`", "sandlock", "The same, against sandlock"),
    ("1 agent of", "LangGraph", "Turns of one agent, against LangGraph"),
    ("100 agents of", "LangGraph", "Turns of 100 agents, against LangGraph"),
    ("One step, cold command", "ray.init", "A cold one-step run, against ray.init()"),
    ("killed worker", "Ray", "Replacing a killed worker, against Ray"),
]


def ratio(figures: list[dict], name: str, peer: str) -> float:
    return next(
        f["ratio"] for f in figures if f["name"].startswith(name) and f.get("peer", "").startswith(peer)
    )


def main(source: str, target: str) -> None:
    figures = json.loads(Path(source).read_text())
    ratios = [ratio(figures, name, peer) for name, peer, _ in SHOWN]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "covey", "font.size": 10})
    figure, axes = plt.subplots(figsize=(8, 3.4), layout="constrained")
    bars = axes.barh([label for *_, label in SHOWN], [value - 1 for value in ratios], left=1, color="#2f6f9f")
    axes.bar_label(bars, [f"{value:.1f}x" for value in ratios], padding=4)
    axes.set(xscale="log", xlim=(1, 2 * max(ratios)), xlabel="Times as fast as the peer (log scale)")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1x", "2x", "5x", "10x", "20x", "50x"])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
