from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.contest import Times, mean


def draw(file: Path, times: dict[str, Times]) -> None:
    """A bar for each way's mean, and a dot for each of its queries."""
    names = sorted(times, key=lambda name: -mean(times[name]))
    figure = Figure(figsize=(8, 0.45 * len(names) + 0.9), layout="constrained")
    axes = figure.subplots()
    labels = [f"{name}: {mean(times[name]):,.1f}" for name in names]
    colours = ["#e8a33d" if name.startswith("Cubegate") else "#b8c2cc" for name in names]
    axes.barh(labels, [mean(times[name]) for name in names], color=colours, log=True)
    for label, name in zip(labels, names, strict=True):
        axes.plot(list(times[name].values()), [label] * len(times[name]), "k.", markersize=3)
    axes.set_xlabel("Milliseconds: the geometric mean, and each query")
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})
