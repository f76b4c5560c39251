"""Comparisons as text: a line each for the terminal, and a Markdown table for the docs."""

import os
import platform
import re
from pathlib import Path
from typing import Sequence

from .compare import Comparison
from .contenders import Quantity
from .rows import ITSELF

UNITS = {
    Quantity.TIME: [(1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms")],
    Quantity.RATE: [(1, "/s"), (1e3, "k/s"), (1e6, "M/s")],
    Quantity.BANDWIDTH: [(1e3, "kB/s"), (1e6, "MB/s"), (1e9, "GB/s")],
}
HEADINGS = ["Size", "Weft", "Against", "Its figure", "Ratio", "Spread", "Target", "Result"]
LINE = "{:<31}{:>8}{:>11}  {:<14}{:>11}{:>7}{:>13}{:>11}  {}"


def size_text(size: int) -> str:
    for shift, unit in (20, "MiB"), (10, "KiB"):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def figure_text(value: float, quantity: Quantity) -> str:
    units = UNITS[quantity]
    scale, unit = max([entry for entry in units if entry[0] * 0.9995 <= value], default=units[0])
    return f"{value / scale:.3g} {unit}"


def verdict(comparison: Comparison) -> str:
    misses = comparison.misses()
    if not misses:
        return "" if comparison.target is None else "met"
    if len(comparison.points) == 1:
        return "MISSED"
    return "MISSED at " + ", ".join(size_text(point.size) for point in misses)


def target_text(comparison: Comparison) -> str:
    if comparison.target is None:
        return ""
    if comparison.rival == ITSELF:
        return f"1 ± {comparison.target - 1:.2f}"
    return f"{'≤' if comparison.quantity is Quantity.TIME else '≥'} {comparison.target:g}"


def cells(comparison: Comparison) -> list[str]:
    """A comparison at several sizes shows the one where we do worst."""
    target = target_text(comparison)
    if comparison.failure:
        return ["", "", comparison.rival, "", "", "", target, f"FAILED: {comparison.failure}"]
    point = comparison.worst()
    return [
        "" if re.search("startup$|^lammps|^hpcc", comparison.row) else size_text(point.size),
        figure_text(point.ours, comparison.quantity),
        comparison.rival,
        figure_text(point.theirs, comparison.quantity),
        f"{point.ratio:.2f}",
        "{:.2f}–{:.2f}".format(*point.spread()),
        target,
        verdict(comparison),
    ]


def heading_line() -> str:
    return LINE.format("Row", *HEADINGS)


def result_line(comparison: Comparison) -> str:
    return LINE.format(comparison.row, *cells(comparison)).rstrip()


def hardware() -> str:
    """A virtual machine may give only the brand as the name, so the family and model follow it."""
    cpu = dict(re.findall(r"(?m)^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    name = cpu.get("model name", platform.machine())
    if "cpu family" in cpu:
        name += f" (family {cpu['cpu family']}, model {cpu['model']})"
    kind = "virtual CPUs" if "hypervisor" in cpu.get("flags", "") else "CPUs"
    return f"{name}, {os.cpu_count()} {kind}, Linux {'.'.join(platform.release().split('.')[:2])}"


def table(rows: Sequence[Sequence[str]]) -> str:
    return "".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in rows
    )


def markdown(comparisons: Sequence[Comparison]) -> str:
    rows = [["Case", *HEADINGS, "Pairs"], "--- --: --: --- --: --: --: --: --- --:".split()]
    for comparison in comparisons:
        title, points = comparison.title, comparison.points
        if len(points) > 1:
            span = f"{size_text(points[0].size)} to {size_text(points[-1].size)}"
            title += f" (worst of {len(points)} sizes, {span})"
        rows.append([title, *cells(comparison), str(comparison.pairs)])
    return table(rows)
