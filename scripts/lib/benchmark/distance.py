"""Rows for two hosts with a delay between them: round trips, and how well a stream fills the link.

The link is relay.c, between two network namespaces. `far` sets it up for each run.
"""

import functools
import json
from pathlib import Path
from typing import Iterator, Sequence

from .contenders import SCRIPTS, Contender, Figures, Quantity, Rig, limit, output_of, peer
from .row import Rival, Row

KIB, MIB = 1 << 10, 1 << 20
TIME, BANDWIDTH = Quantity.TIME, Quantity.BANDWIDTH
# In each direction. A faster link would need a third core, for the relay.
DELAY, LINK = 1e-3, 625e6
ROUND_TRIP = 2 * DELAY
# What the hosts may add to the round trips that a protocol needs.
SLACK = 0.4 * ROUND_TRIP
PROVIDERS = {"tcp": "tcp", "udp": "udp;ofi_rxd"}


@functools.cache
def program(name: str) -> Path:
    """A C file of this folder. It takes whichever library LD_LIBRARY_PATH names."""
    built = SCRIPTS.parent / f"build/distance/{name}"
    built.parent.mkdir(parents=True, exist_ok=True)
    source, include = Path(__file__).with_name(f"{name}.c"), SCRIPTS.parent / "include"
    library = peer("reference") / "lib/libfabric.so.1"
    flags = ["-O2", "-D_GNU_SOURCE", f"-I{include}", "-Wl,--as-needed"]
    output_of(["gcc", *flags, "-o", built, source, library])
    return built


def across(library: Path, command: Sequence[object]) -> str:
    far = [SCRIPTS / "netns", "--hosts", 2, Path(__file__).with_name("far"), program("relay")]
    return output_of([*far, round(DELAY * 1e6), round(LINK), *command], LD_LIBRARY_PATH=library)


def fi_bench(rig: Rig, library: Path, provider: str, test: str) -> Contender:
    """A stream has windows of 1,024 messages or 64 MiB, so that their round trips count little."""
    quantity, seconds = (BANDWIDTH, 0.3) if test == "stream" else (TIME, 0.1)

    def run(sizes: Sequence[int]) -> Figures:
        command = [rig.fi_bench, "--format", "json", "--provider", provider, "--tests", test]
        command += ["--time", seconds, "--window", 1024, "--sizes", ",".join(map(str, sizes))]
        report = json.loads(across(library, command))
        return {result["size"]: result[quantity.value] for result in report["results"]}

    return run


def contact(library: Path, provider: str) -> Contender:
    return lambda sizes: dict.fromkeys(
        sizes, float(across(library, [program("contact"), provider]))
    )


def provider_rows(rig: Rig, ours: Path, reference: Path, name: str) -> Iterator[Row]:
    provider = PROVIDERS[name]

    def row(test: str, title: str, size: int, run: Contender, rivals: list[Rival]) -> Row:
        quantity = BANDWIDTH if test.startswith("stream") else TIME
        title = f"{name} across 1 ms, {title}"
        return Row(f"{name}-delay-{test}", title, quantity, [[size]], run, rivals, pairs=3)

    def trips(count: float, size: int) -> Rival:
        """TCP's pacing may send a lone message at half the link's speed."""
        return Rival("round trips", limit(count * ROUND_TRIP + 2 * size / LINK + SLACK), 1)

    for test, title, size, count in (
        ("latency", "message", 8, 0.5),
        ("latency", "message", 256 * KIB, 0.5),
        ("write", "write", 8, 1),
        ("read", "read", 8, 1),
        ("fetch-add", "fetch-and-add", 8, 1),
    ):
        run = fi_bench(rig, ours, provider, test)
        yield row(test + "-256k" * (size > 8), title, size, run, [trips(count, size)])
    rivals = [trips(2, 0), Rival("libfabric", contact(reference, provider), 1)]
    yield row("contact", "first request and reply", 64, contact(ours, provider), rivals)
    for label, size in ("8k", 8 * KIB), ("1m", MIB):
        rivals = [Rival("the link", limit(LINK), None)]
        # libfabric's udp moves under 10 MB/s here, and would take many seconds for one window.
        if name == "tcp":
            rivals.append(Rival("libfabric", fi_bench(rig, reference, provider, "stream"), 0.95))
        yield row(
            f"stream-{label}", "stream", size, fi_bench(rig, ours, provider, "stream"), rivals
        )


def distance_rows(rig: Rig, ours: Path, reference: Path) -> list[Row]:
    return [row for name in PROVIDERS for row in provider_rows(rig, ours, reference, name)]
