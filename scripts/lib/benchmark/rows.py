"""The target table: what is compared with what, at which sizes, and the ratio to reach."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator, Optional, Sequence

from .contenders import Contender, Quantity, Rig, limit

KIB, MIB = 1 << 10, 1 << 20
TIME, RATE, BANDWIDTH = Quantity.TIME, Quantity.RATE, Quantity.BANDWIDTH
SWEEP = [1 << power for power in range(27)]
# Just past the sizes at which a protocol changes, and midway between them.
BETWEEN = [41, 1500, 2560, 4353, 8193, 32 * KIB + 1, 96 * KIB, 512 * KIB + 1]
IMB_SIZES = [0] + SWEEP[:23]
FLOORS = {"shm": "memory", "tcp": "socket"}
# libfabric has reliable endpoints on these only under a second provider. We answer to both names.
LAYERED_NAMES = {"udp": "udp;ofi_rxd"}

MPIS = {"mpich": "MPICH", "mvapich": "MVAPICH", "intelmpi": "Intel MPI", "openmpi": "Open MPI 5"}

# No size may be more than 5% behind libfabric.
NO_CLIFF = {TIME: 1.05, RATE: 0.95, BANDWIDTH: 0.95}

CONDITIONS = {
    "touch": ("buffers written and read", "--touch"),
    "malloc": ("buffers placed as by malloc", "--offset 16"),
    "delivery": ("FI_DELIVERY_COMPLETE", "--delivery"),
    "thread-safe": ("FI_THREAD_SAFE", "--thread-safe"),
    "peers": ("64 idle peers", "--peers 64"),
    "one-core": ("one core, blocking waits", "--one-core"),
}


@dataclass
class Rival:
    label: str
    run: Contender
    # Ours divided by the rival's: at most this for a time, at least this otherwise.
    target: Optional[float]


@dataclass
class Row:
    name: str
    title: str
    quantity: Quantity
    # The sizes of each run. Short runs keep the two halves of a pair close in time.
    runs: Sequence[Sequence[int]]
    ours: Contender
    rivals: list[Rival]

    def default_pairs(self) -> int:
        """Starting 64 of libfabric's endpoints takes far longer than the measurement."""
        if "-passive-" in self.name:
            return 3
        return 5 if "-peers-" in self.name else 9


@dataclass
class Table:
    rig: Rig
    ours: Path
    reference: Path

    def row(
        self,
        name: str,
        title: str,
        quantity: Quantity,
        sizes: Sequence[int],
        targets: dict[str, Optional[float]],
        test: str = "",
        options: str = "",
        share: float = 1,
    ) -> Row:
        """A row of fi_bench, whose name starts with the provider's."""
        rig, provider = self.rig, name.split("-")[0]
        test = test or ("latency" if quantity is TIME else "stream")
        plain = f"--provider {LAYERED_NAMES.get(provider, provider)}"
        rivals = {
            "libfabric": rig.fabric(self.reference, test, quantity, f"{plain} {options}", share),
            "UCX": rig.ucx(provider, quantity),
            "no library": rig.fabric(self.ours, test, quantity, f"--floor {FLOORS.get(provider)}"),
            "empty queue": rig.fabric(self.ours, test, quantity, plain, share),
            "no peers": rig.fabric(self.ours, test, quantity, plain, share),
            "shm": rig.fabric(self.ours, test, quantity, "--provider shm", share),
            "no thread": rig.fabric(self.ours, test, quantity, plain, share),
        }
        return Row(
            name,
            f"{provider} {title}",
            quantity,
            [sizes[at : at + 4] for at in range(0, len(sizes), 4)],
            rig.fabric(self.ours, test, quantity, f"{plain} {options}", share),
            [Rival(label, rivals[label], target) for label, target in targets.items()],
        )

    def shm_rows(self) -> Iterator[Row]:
        row = self.row
        yield row(
            "shm-latency-8", "latency", TIME, [8], {"no library": 1.25, "libfabric": 0.75, "UCX": 1}
        )
        yield row("shm-latency-4k", "latency", TIME, [4 * KIB], {"libfabric": 0.9})
        yield row("shm-rate-8", "rate", RATE, [8], {"libfabric": 3, "UCX": 1.25})
        for name, size in ("64k", 64 * KIB), ("1m", MIB):
            targets = {"libfabric": 1.7, "UCX": 1.7, "no library": None}
            yield row(f"shm-bandwidth-{name}", "bandwidth", BANDWIDTH, [size], targets)
        yield row("shm-read", "read", TIME, [8], {"libfabric": 0.5}, "read")
        yield row("shm-fetch-add", "fetch-and-add", TIME, [8], {"libfabric": 0.9}, "fetch-add")
        yield row("shm-startup", "start-up", TIME, [0], {"libfabric": 0.5}, "startup")

    def queue_rows(self) -> Iterator[Row]:
        for kind, what in ("posted", "posted receives"), ("unexpected", "unexpected messages"):
            for label, depth, target in ("1k", 1000, 1.3), ("100k", 100_000, 2):
                for mask in False, True:
                    yield self.row(
                        f"shm-{kind}-{label}" + "-mask" * mask,
                        f"latency behind {depth:,} {what}" + ", ignore mask" * mask,
                        TIME,
                        [8],
                        {"empty queue": target},
                        options=f"--{kind} {depth}" + " --mask" * mask,
                        share=0.5,
                    )

    def tcp_rows(self) -> Iterator[Row]:
        row = self.row
        yield row(
            "tcp-latency-8",
            "latency",
            TIME,
            [8],
            {"no library": 1.1, "libfabric": 0.9, "UCX": 0.95},
        )
        title = "rate, with completions"
        yield row("tcp-rate-8", title, RATE, [8], {"libfabric": 5}, options="--completions")
        yield row("tcp-bandwidth-64k", "bandwidth", BANDWIDTH, [64 * KIB], {"libfabric": 1.1})
        yield row("tcp-bandwidth-1m", "bandwidth", BANDWIDTH, [MIB], {"libfabric": 1})

    def udp_rows(self) -> Iterator[Row]:
        ahead: dict[str, Optional[float]] = {"libfabric": 1}
        for name, size in ("8", 8), ("4k", 4 * KIB):
            yield self.row(f"udp-latency-{name}", "reliable latency", TIME, [size], ahead)
        yield self.row("udp-rate-8", "reliable rate", RATE, [8], ahead)
        for name, size in ("64k", 64 * KIB), ("1m", MIB):
            yield self.row(f"udp-bandwidth-{name}", "reliable bandwidth", BANDWIDTH, [size], ahead)

    def cluster_rows(self) -> Iterator[Row]:
        row = self.row
        title = "latency between neighbours, 8 remote peers"
        yield row("lnx-latency-8", title, TIME, [8], {"shm": 1.25}, options="--peers 8 --distant")
        for provider in "shm", "tcp":
            name, title = f"{provider}-idle-1k", "latency with 1,000 idle peers"
            yield row(name, title, TIME, [8], {"no peers": 1.2}, options="--peers 1000")

    def computing_rows(self, provider: str) -> Iterator[Row]:
        """The hints leave progress open. ucx_perftest has no peer that computes."""
        rig, plain = self.rig, f"--provider {provider} --progress any"
        busy = f"{plain} --computing"

        def row(name: str, title: str, size: int, ours: Contender, rivals: list[Rival]) -> Row:
            return Row(f"{provider}-{name}", f"{provider} {title}", TIME, [[size]], ours, rivals)

        def beside_libfabric(test: str, options: str, field: str = "") -> list[Rival]:
            theirs = rig.fabric(self.reference, test, TIME, options, field=field)
            return [Rival("libfabric", theirs, None)] if provider in FLOORS else []

        for test in "read", "write", "fetch-add":
            for suffix, field, most in ("", "", 2e-4), ("-worst", "seconds_worst", 2e-3):
                title = f"{test}, target computing" + suffix.replace("-", ", ")
                ours = rig.fabric(self.ours, test, TIME, busy, field=field)
                rivals = [Rival("limit", limit(most), 1)]
                # libfabric's tcp has atomics only under a second provider.
                layered = busy.replace("tcp", "tcp;ofi_rxm") if test == "fetch-add" else busy
                rivals += [] if suffix else beside_libfabric(test, layered)
                yield row(f"computing-{test}{suffix}", title, 8, ours, rivals)
        for test, who in ("send", "receiver"), ("receive", "sender"):
            ours = rig.fabric(self.ours, test, TIME, f"{busy} --delivery", share=2)
            polling = rig.fabric(self.ours, test, TIME, f"{plain} --delivery")
            rivals = [Rival("both polling", polling, 2)]
            rivals += beside_libfabric(test, f"{busy} --delivery")
            yield row(f"computing-{who}", f"message, {who} computing", 16 * MIB, ours, rivals)
        ours = rig.fabric(self.ours, "idle", TIME, plain, share=20)
        title = "thread's processor time for each second without traffic"
        yield row("computing-idle", title, 8, ours, [Rival("limit", limit(1e-3), 1)])

    def standby_rows(self, provider: str) -> Iterator[Row]:
        for name, title, options in (
            ("standby", "thread standing by", "--progress auto"),
            ("standby-safe", "thread standing by, FI_THREAD_SAFE", "--progress auto --thread-safe"),
        ):
            for word, quantity in ("latency", TIME), ("rate", RATE):
                targets: dict[str, Optional[float]] = {"no thread": NO_CLIFF[quantity]}
                full_name, full_title = f"{provider}-{name}-{word}", f"{word}, {title}"
                yield self.row(full_name, full_title, quantity, [8], targets, options=options)

    def passive_rows(self) -> Iterator[Row]:
        """MPICH and its relatives grant a lock only inside an MPI call at the target."""
        for mpi, label in MPIS.items():
            for mode, what in ("lock", "lock, access, unlock"), ("flush", "access and flush"):
                judged = mode == "flush" or mpi == "openmpi"
                yield Row(
                    f"lnx-passive-{mpi}-{mode}",
                    f"{label} {what} at a computing rank",
                    TIME,
                    [[8]],
                    self.rig.passive(self.ours, mpi, mode),
                    [Rival("limit", limit(2e-3), 1 if judged else None)],
                )

    def cliff_rows(self, provider: str) -> Iterator[Row]:
        few = [8, 4 * KIB, 64 * KIB, MIB]
        for word, quantity in ("latency", TIME), ("bandwidth", BANDWIDTH):
            targets: dict[str, Optional[float]] = {"libfabric": NO_CLIFF[quantity]}
            yield self.row(f"{provider}-sweep-{word}", word, quantity, SWEEP, targets, share=0.1)
            name, title = f"{provider}-between-{word}", f"{word}, sizes between powers of two"
            yield self.row(name, title, quantity, BETWEEN, targets, share=0.1)
            for name, (title, options) in CONDITIONS.items():
                name, title = f"{provider}-{name}-{word}", f"{word}, {title}"
                yield self.row(name, title, quantity, few, targets, options=options, share=0.1)
        title = "bandwidth, both directions"
        yield self.row(f"{provider}-duplex", title, BANDWIDTH, few, targets, "duplex", share=0.2)

    def imb_rows(self, provider: str) -> Iterator[Row]:
        for benchmark, quantity in ("PingPong", TIME), ("Uniband", RATE):
            yield Row(
                f"{provider}-imb-{benchmark.lower()}",
                f"{provider} IMB {benchmark} under MPICH",
                quantity,
                [IMB_SIZES[:12], IMB_SIZES[12:19], IMB_SIZES[19:]],
                self.rig.imb(self.ours, provider, benchmark),
                [Rival("libfabric", self.rig.imb(self.reference, provider, benchmark), 1)],
            )

    def rows(self) -> list[Row]:
        rows = [*self.shm_rows(), *self.queue_rows(), *self.tcp_rows(), *self.udp_rows()]
        rows += self.cluster_rows()
        rows += [row for provider in (*FLOORS, "lnx") for row in self.computing_rows(provider)]
        rows += [row for provider in FLOORS for row in self.standby_rows(provider)]
        rows += self.passive_rows()
        rows += [row for provider in FLOORS for row in self.cliff_rows(provider)]
        return rows + [row for provider in FLOORS for row in self.imb_rows(provider)]

    def rows_against(self, baseline: Path) -> list[Row]:
        """Every row beside the same on another build of Weft, which may lead by at most 5%."""
        return [
            replace(row, rivals=[Rival("baseline", other.ours, NO_CLIFF[row.quantity])])
            for row, other in zip(self.rows(), replace(self, ours=baseline).rows())
        ]
