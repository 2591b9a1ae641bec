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
    rates = [(name, result["rate"]) for name, result in results.items() if "rate" in result]
    ours = [entry for entry in rates if is_ours(entry[0])]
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
    drawn = axes.barh(names, ratios, color="#2a7ab0")
    axes.bar_label(drawn, [f"{ratio:.1f}x" for ratio in ratios], padding=-34, color="white")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.scatter(goals, names, marker="|", s=200, color="#d1495b", label="goal", zorder=3)
    axes.set(xscale="log", xlabel="gpupipe's rate over the fastest peer's", xlim=(min(1, *ratios) / 2, 2 * max(ratios)))
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)


def write(measured: dict, folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    machine = f"Items a second on {os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}."
    text = f"{machine}\n\n{table(measured)}\n"
    (folder / "benchmarks.md").write_text(text)
    (folder / "benchmarks.json").write_text(json.dumps(measured, indent=1))
    chart(measured, folder / "benchmarks.png")
    return text
