"""Results as a Markdown table and a chart."""

import json
import os
import platform
from pathlib import Path

from benchmarks.harness import is_ours


def rate_text(rate: float) -> str:
    for limit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if rate >= limit * 0.9995:
            return f"{rate / limit:.3g}{suffix}"
    return f"{rate:.3g}"


def describe(result: dict) -> str:
    if "rate" in result:
        return rate_text(result["rate"])
    return f"not installed ({result['missing']})" if "missing" in result else "failed"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def standings(results: dict) -> tuple[list[tuple[str, float]], list[tuple[str, float]]]:
    """The names and rates of our contenders, the compared one first, and of the others, the fastest first."""
    rates = [(name, result["rate"]) for name, result in results.items() if "rate" in result]
    ours = sorted((entry for entry in rates if is_ours(entry[0])), key=lambda entry: entry[0] != "gpupipe")
    return ours, sorted((entry for entry in rates if entry not in ours), key=lambda entry: -entry[1])


def table(measured: dict) -> str:
    rows = []
    for workload in measured.values():
        ours, peers = standings(workload["results"])
        named = [f"{name} {rate_text(rate)}" for name, rate in (*peers, *ours[1:])]
        if ours and peers:
            ratio = f"**{ours[0][1] / peers[0][1]:.1f}x**"
            goal = f"{workload['goal']}x"
            rows.append([workload["title"], rate_text(ours[0][1]), named[0], ratio, goal, "; ".join(named[1:])])
    return markdown(["Workload", "gpupipe", "Fastest peer", "Ratio", "Goal", "Others"], rows)


def chart(measured: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    bars = []
    for name, workload in measured.items():
        ours, peers = standings(workload["results"])
        if ours and peers:
            bars.append((name.replace("_", " "), ours[0][1] / peers[0][1], workload["goal"]))
    if not bars:
        return
    names, ratios, goals = zip(*reversed(bars), strict=True)
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    axes.barh(names, ratios, color="#2a7ab0")
    # The figures have an axis of their own, outside the plot, where no bar or goal can run into them.
    axes.secondary_yaxis("right").set_yticks(range(len(bars)), [f"{ratio:.1f}x" for ratio in ratios])
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.scatter(goals, names, marker="|", s=200, color="#d1495b", label="goal", zorder=3)
    limits = min(1, *ratios) / 2, 1.2 * max(*ratios, *goals)
    axes.set(xscale="log", xlabel="gpupipe's rate over the fastest peer's", xlim=limits, ymargin=0.01)
    axes.xaxis.set_major_formatter("{x:g}x")
    figure.legend(loc="outside lower right", frameon=False)
    figure.savefig(path, dpi=100)


def write(measured: dict, folder: Path) -> str:
    """Stores `measured` over any earlier results, and gives the table of the workloads in it."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "benchmarks.json"
    stored = json.loads(file.read_text()) if file.exists() else {}
    for name, workload in measured.items():
        stored[name] = workload | {"results": stored.get(name, {}).get("results", {}) | workload["results"]}
    file.write_text(json.dumps(stored, indent=1))
    machine = f"Items a second on {os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}."
    (folder / "benchmarks.md").write_text(f"{machine}\n\n{table(stored)}\n")
    chart(stored, folder / "benchmarks.png")
    return f"{machine}\n\n{table({name: stored[name] for name in measured})}\n"
