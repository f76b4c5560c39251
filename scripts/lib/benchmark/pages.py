"""The tables of README.md and docs/performance.md. Each stands there between two comments,
`<!-- bench: NAME -->` and `<!-- bench: end -->`.
"""

import re
from pathlib import Path
from typing import Sequence


from .compare import Comparison
from .contenders import Quantity
from .report import cells, hardware, markdown, table
from .rows import ITSELF

# A headline table: its first heading, its rivals with their headings, and its rows with theirs.
Headline = tuple[str, dict[str, str], dict[str, str]]

MPI_HEADLINE: Headline = (
    "MPI on Weft, over the same MPI on",
    {"its own shm": "its own shared memory", "its UCX path": "UCX", "libfabric": "libfabric"},
    {
        "openmpi-lnx-latency-8": "Open MPI 5, one host: 8 B latency",
        "openmpi-lnx-allreduce-8": "8 B allreduce, time",
        "openmpi-lnx-rate-8": "8 B message rate",
        "openmpi-lnx-exchange-64k": "64 KiB exchange, time",
        "openmpi-lnx-bandwidth-1m": "1 MiB bandwidth",
        "openmpi-tcp-latency-8": "Open MPI 5, TCP: 8 B latency",
        "openmpi-tcp-rate-8": "8 B message rate",
        "intelmpi-lnx-latency-8": "Intel MPI, one host: 8 B latency",
        "intelmpi-lnx-rate-8": "8 B message rate",
        "intelmpi-lnx-exchange-64k": "64 KiB exchange, time",
        "intelmpi-lnx-put": "8 B put and flush, time",
    },
)
API_HEADLINE: Headline = (
    "Bare calls on Weft, over those on",
    {"libfabric": "libfabric 2.6", "UCX": "UCX 1.22"},
    {
        "shm-latency-8": "shm, 8 B latency, `fi_tinject`",
        "shm-rate-8": "shm, 8 B rate, `fi_tinject`",
        "shm-bandwidth-1m": "shm, 1 MiB bandwidth, `fi_tsend`",
        "shm-read": "shm, 8 B `fi_read`, time",
        "tcp-latency-8": "tcp, 8 B latency, `fi_tinject`",
        "tcp-rate-8": "tcp, 8 B rate, `fi_tsend` with completions",
        "tcp-bandwidth-1m": "tcp, 1 MiB bandwidth, `fi_tsend`",
    },
)

# A row goes to the first table whose pattern matches its name.
GROUPS = {
    "applications": r"^(lammps|hpcc)-",
    "mpi": r"^(openmpi|intelmpi)-|-imb-",
    "computing": r"-(computing|standby|passive)-",
    "delay": r"-delay-",
    "queues": r"-(posted|unexpected|idle)-",
    "calls": r"^[a-z]+-(latency|rate|bandwidth|read|fetch-add|startup)\b",
    "conditions": r"",
}
# What a user could run in Weft's place. The other rivals are yardsticks.
ALTERNATIVES = "libfabric", "UCX", "its own shm", "its UCX path", "its default"
# Nearer to 1 than this, a ratio is a tie.
TIE = 0.05


def lead_of(comparison: Comparison) -> float:
    """Above 1 where Weft is ahead, whichever way the figure runs."""
    ratio = comparison.worst().ratio
    return 1 / ratio if comparison.quantity is Quantity.TIME else ratio


def loses(comparison: Comparison) -> bool:
    return comparison.rival in ALTERNATIVES and lead_of(comparison) < 1 - TIE


def headline(results: Sequence[Comparison], layout: Headline) -> str:
    heading, rivals, titles = layout
    ratios = {
        (each.row, each.rival): ("*{:.2f}*" if loses(each) else "{:.2f}").format(each.worst().ratio)
        for each in results
    }
    rows = [
        [title, *(ratios.get((row, rival), "") for rival in rivals)]
        for row, title in titles.items()
    ]
    if not all(any(row[1:]) for row in rows):
        return ""
    return table([[heading, *rivals.values()], ["---", *["--:"] * len(rivals)], *rows])


def losses(results: Sequence[Comparison]) -> str:
    rows = [["Case", "Size", "Against", "Ratio"], ["---", "--:", "---", "--:"]]
    for each in sorted(filter(loses, results), key=lead_of):
        size, _, rival, _, ratio, *_ = cells(each)
        rows.append([each.title, size, rival, ratio])
    return table(rows)


def group_of(comparison: Comparison) -> str:
    if comparison.rival == ITSELF:
        return "controls"
    return next(name for name, pattern in GROUPS.items() if re.search(pattern, comparison.row))


def tables(results: Sequence[Comparison]) -> dict[str, str]:
    """By name. One that has no figures is empty."""
    measured = [each for each in results if not each.failure]
    named = {
        "hardware": hardware() + ".\n",
        "mpi headline": headline(measured, MPI_HEADLINE),
        "calls headline": headline(measured, API_HEADLINE),
        "losses": losses(measured),
    }
    for name in *GROUPS, "controls":
        members = [each for each in results if group_of(each) == name]
        named[name] = markdown(members) if members else ""
    return named


def paste(page: Path, named: dict[str, str]) -> None:
    def fresh(old: "re.Match[str]") -> str:
        return f"{old[1]}\n{named[old[2]]}\n" if named[old[2]] else old[0]

    marked = r"(?s)(<!-- bench: (?!end)([a-z ]+) -->\n).*?(?=<!-- bench: end -->)"
    page.write_text(re.sub(marked, fresh, page.read_text(encoding="utf-8")), encoding="utf-8")
