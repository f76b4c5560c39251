"""The target table: what is compared with what, at which sizes, and the ratio to reach."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator, Optional, Sequence

from .applications import Application, hpcc, lammps
from .contenders import Contender, Figures, Quantity, Rig, limit
from .distance import distance_rows
from .jobs import Jobs, Route
from .row import FEWER_PAIRS, Rival, Row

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

# The rival of a control row, which shows what the method makes of two equal contenders.
ITSELF = "itself"
CONTROL: dict[str, Optional[float]] = {ITSELF: 1.05}

# The share of --time that covers two of a computing peer's stretches of 50 ms.
LONG = 2.5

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


def headers_and(mpi: str) -> list[str]:
    """Intel's package has no headers, and programs for it are built with MPICH's."""
    return [mpi, "mpich"] if mpi == "intelmpi" else [mpi]


@dataclass
class Table:
    rig: Rig
    jobs: Jobs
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
        pairs: int = Row.pairs,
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
            "tcp fi_tsend": rig.fabric(self.ours, test, quantity, "-p tcp --completions", share),
            ITSELF: rig.fabric(self.ours, test, quantity, f"{plain} {options}", share),
        }
        return Row(
            name,
            f"{provider} {title}",
            quantity,
            [sizes[at : at + 4] for at in range(0, len(sizes), 4)],
            rig.fabric(self.ours, test, quantity, f"{plain} {options}", share),
            [Rival(label, rivals[label], target) for label, target in targets.items()],
            pairs,
        )

    def mpi_row(
        self,
        name: str,
        title: str,
        test: str,
        sizes: Sequence[int],
        targets: dict[str, Optional[float]],
    ) -> Row:
        """A row of traffic.c, whose name starts with the MPI's and the provider's."""
        mpi, provider = name.split("-")[:2]
        quantity = TIME if test != "stream" else RATE if sizes == [8] else BANDWIDTH
        ours = Route(mpi, f"weft:{provider}", self.ours)
        bare = {"put": "write", "get": "read"}.get(test, test)

        def traffic(route: Route, twin: bool = False) -> Contender:
            return self.jobs.traffic(route, test, quantity, twin)

        def there_and_back(sizes: Sequence[int]) -> Figures:
            """What Intel MPI makes a fetch-and-add of: a request of 104 B and a reply of 40."""
            one_way = self.rig.fabric(self.ours, "latency", TIME, f"-p {provider} --delivery", 0.25)
            return dict.fromkeys(sizes, sum(one_way([40, 104]).values()))

        rivals = {
            "libfabric": traffic(Route(mpi, f"libfabric:{provider}")),
            "its own shm": traffic(Route(mpi, "shm")),
            "its UCX path": traffic(Route(mpi, "ucx")),
            "our bare calls": self.rig.fabric(self.ours, bare, TIME, f"-p {provider}", 0.5),
            "bare messages": there_and_back,
            ITSELF: traffic(ours, twin=True),
        }
        return Row(
            name,
            f"{MPIS[mpi]} on {provider}, {title}",
            quantity,
            [[size] for size in sizes],
            traffic(ours),
            [Rival(label, rivals[label], target) for label, target in targets.items()],
            pairs=30,
            needs=headers_and(mpi),
        )

    def open_mpi_rows(self) -> Iterator[Row]:
        def row(name: str, title: str, test: str, sizes: list[int], *most: Optional[float]) -> Row:
            targets = dict(zip(("its own shm", "its UCX path", ITSELF), most))
            return self.mpi_row(f"openmpi-lnx-{name}", title, test, sizes, targets)

        yield row("latency-8", "latency", "latency", [8], 0.85, 1.15, CONTROL[ITSELF])
        yield row("allreduce-8", "allreduce", "allreduce", [8], None, 1.15)
        yield row("rate-8", "rate", "stream", [8], None, 0.8, CONTROL[ITSELF])
        yield row("latency-mid", "latency", "latency", [256, KIB, 4 * KIB], None, 0.9)
        yield row("exchange-64k", "exchange", "exchange", [64 * KIB], None, None)
        yield row("bandwidth-1m", "bandwidth", "stream", [MIB], None, None)
        for name, title, test, size, target in (
            ("latency-8", "latency", "latency", 8, 1),
            ("rate-8", "rate", "stream", 8, 4),
            ("bandwidth-1m", "bandwidth", "stream", MIB, 1),
        ):
            yield self.mpi_row(f"openmpi-tcp-{name}", title, test, [size], {"libfabric": target})

    def intel_mpi_rows(self) -> Iterator[Row]:
        for name, title, test, size, target in (
            ("latency-8", "latency", "latency", 8, None),
            ("rate-8", "rate", "stream", 8, None),
            ("exchange-64k", "exchange", "exchange", 64 * KIB, 1),
        ):
            yield self.mpi_row(f"intelmpi-lnx-{name}", title, test, [size], {"its own shm": target})
        for test, title in ("put", "put"), ("get", "get"), ("fetch-add", "fetch-and-add"):
            labels = ["our bare calls", *["bare messages"] * (test == "fetch-add"), "its own shm"]
            targets = dict.fromkeys(labels)
            yield self.mpi_row(f"intelmpi-lnx-{test}", f"{title} and flush", test, [8], targets)

    def application_rows(self) -> Iterator[Row]:
        """Open MPI refuses libfabric's shm, so the two libraries meet on tcp."""
        programs = {"lammps": Application(self.rig, lammps), "hpcc": Application(self.rig, hpcc)}
        rivals = {"lnx": ("its default", "default"), "tcp": ("libfabric", "libfabric:tcp")}
        for package, figure, title in (
            ("lammps", "step", "LAMMPS on {}, a step of 144 atoms"),
            ("hpcc", "random-access", "HPC Challenge on {}, RandomAccess, an update"),
            ("hpcc", "ptrans", "HPC Challenge on {}, PTRANS"),
            ("hpcc", "fft", "HPC Challenge on {}, FFT"),
        ):
            contender = programs[package].contender
            for provider, (label, route) in rivals.items():
                yield Row(
                    f"{package}-{provider}-{figure}",
                    title.format(provider),
                    TIME,
                    [[0]],
                    contender(Route("openmpi", f"weft:{provider}", self.ours), figure),
                    [Rival(label, contender(Route("openmpi", route), figure), None)],
                    pairs=5,
                    needs=["openmpi"],
                    packages=[package],
                )

    def shm_rows(self) -> Iterator[Row]:
        row = self.row
        targets: dict[str, Optional[float]] = {"no library": 1.25, "libfabric": 0.75, "UCX": 1}
        yield row("shm-latency-8", "latency", TIME, [8], targets | CONTROL)
        yield row("shm-latency-4k", "latency", TIME, [4 * KIB], {"libfabric": 0.9})
        yield row("shm-rate-8", "rate", RATE, [8], CONTROL | {"libfabric": 3.5, "UCX": 1.25})
        sizes = [1536, 2 * KIB, 3 * KIB, 4 * KIB]
        yield row("shm-bandwidth-mid", "bandwidth", BANDWIDTH, sizes, {"libfabric": 1.1}, share=0.5)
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
            {"no library": 1.1, "libfabric": 0.9, "UCX": 0.95, **CONTROL},
        )
        title = "rate, with completions"
        yield row("tcp-rate-8", title, RATE, [8], {"libfabric": 5}, options="--completions")
        yield row("tcp-bandwidth-64k", "bandwidth", BANDWIDTH, [64 * KIB], {"libfabric": 1.1})
        yield row("tcp-bandwidth-1m", "bandwidth", BANDWIDTH, [MIB], {"libfabric": 1})

    def udp_rows(self) -> Iterator[Row]:
        ahead: dict[str, Optional[float]] = {"libfabric": 1}
        beside_tcp: dict[str, Optional[float]] = {"tcp fi_tsend": 0.5}
        for name, size in ("8", 8), ("4k", 4 * KIB):
            yield self.row(f"udp-latency-{name}", "reliable latency", TIME, [size], ahead)
        yield self.row("udp-rate-8", "reliable rate", RATE, [8], ahead | beside_tcp)
        title, options = "reliable rate, with completions", "--completions"
        yield self.row("udp-rate-completions", title, RATE, [8], beside_tcp, options=options)
        for name, size in ("64k", 64 * KIB), ("1m", MIB):
            name, title = f"udp-bandwidth-{name}", "reliable bandwidth"
            yield self.row(name, title, BANDWIDTH, [size], ahead, pairs=FEWER_PAIRS)

    def cluster_rows(self) -> Iterator[Row]:
        row = self.row
        title = "latency between neighbours, 8 remote peers"
        yield row("lnx-latency-8", title, TIME, [8], {"shm": 1.25}, options="--peers 8 --distant")
        for provider in "shm", "tcp":
            name, title = f"{provider}-idle-1k", "latency with 1,000 idle peers"
            yield row(name, title, TIME, [8], {"no peers": 1.2}, "", "--peers 1000", 1, FEWER_PAIRS)

    def computing_rows(self, provider: str) -> Iterator[Row]:
        """The hints leave progress open. ucx_perftest has no peer that computes."""
        rig, plain = self.rig, f"--provider {provider} --progress any"
        busy = f"{plain} --computing"

        def row(name: str, title: str, size: int, ours: Contender, rivals: list[Rival]) -> Row:
            return Row(f"{provider}-{name}", f"{provider} {title}", TIME, [[size]], ours, rivals, 5)

        def beside_libfabric(test: str, options: str, field: str = "") -> list[Rival]:
            theirs = rig.fabric(self.reference, test, TIME, options, LONG, field)
            return [Rival("libfabric", theirs, None)] if provider in FLOORS else []

        for test in "read", "write", "fetch-add":
            for suffix, field, most in ("", "", 2e-4), ("-worst", "seconds_worst", 2e-3):
                title = f"{test}, target computing" + suffix.replace("-", ", ")
                ours = rig.fabric(self.ours, test, TIME, busy, LONG, field)
                rivals = [Rival("limit", limit(most), 1)]
                # libfabric's tcp has atomics only under a second provider.
                layered = busy.replace("tcp", "tcp;ofi_rxm") if test == "fetch-add" else busy
                rivals += [] if suffix else beside_libfabric(test, layered)
                yield row(f"computing-{test}{suffix}", title, 8, ours, rivals)
        for test, who in ("send", "receiver"), ("receive", "sender"):
            ours = rig.fabric(self.ours, test, TIME, f"{busy} --delivery", 2 * LONG)
            polling = rig.fabric(self.ours, test, TIME, f"{plain} --delivery")
            rivals = [Rival("both polling", polling, 2)]
            rivals += beside_libfabric(test, f"{busy} --delivery")
            yield row(f"computing-{who}", f"message, {who} computing", 16 * MIB, ours, rivals)
        ours = rig.fabric(self.ours, "idle", TIME, plain, share=25)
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
                    pairs=3,
                    needs=headers_and(mpi),
                )

    def cliff_rows(self, provider: str) -> Iterator[Row]:
        few = [8, 4 * KIB, 64 * KIB, MIB]
        for word, quantity in ("latency", TIME), ("bandwidth", BANDWIDTH):
            targets: dict[str, Optional[float]] = {"libfabric": NO_CLIFF[quantity]}
            yield self.row(
                f"{provider}-sweep-{word}",
                word,
                quantity,
                SWEEP,
                targets,
                share=0.25,
                pairs=FEWER_PAIRS,
            )
            name, title = f"{provider}-between-{word}", f"{word}, sizes between powers of two"
            yield self.row(name, title, quantity, BETWEEN, targets, share=0.25, pairs=FEWER_PAIRS)
            for name, (title, options) in CONDITIONS.items():
                # Starting 64 of libfabric's endpoints takes far longer than the measurement.
                pairs = 5 if name == "peers" else FEWER_PAIRS
                name, title = f"{provider}-{name}-{word}", f"{word}, {title}"
                rivals = targets | CONTROL if options == "--touch" else targets
                yield self.row(name, title, quantity, few, rivals, "", options, 0.25, pairs)
        title = "bandwidth, both directions"
        yield self.row(
            f"{provider}-duplex", title, BANDWIDTH, few, targets, "duplex", "", 0.5, FEWER_PAIRS
        )

    def imb_rows(self, provider: str) -> Iterator[Row]:
        for benchmark, quantity in ("PingPong", TIME), ("Uniband", RATE):
            yield Row(
                f"{provider}-imb-{benchmark.lower()}",
                f"{provider} IMB {benchmark} under MPICH",
                quantity,
                [IMB_SIZES[:12], IMB_SIZES[12:19], IMB_SIZES[19:]],
                self.rig.imb(self.ours, provider, benchmark),
                [Rival("libfabric", self.rig.imb(self.reference, provider, benchmark), 1)],
                pairs=5,
                needs=headers_and("intelmpi"),
            )

    def rows(self) -> list[Row]:
        rows = [*self.open_mpi_rows(), *self.intel_mpi_rows(), *self.application_rows()]
        rows += [*self.shm_rows(), *self.queue_rows(), *self.tcp_rows(), *self.udp_rows()]
        rows += distance_rows(self.rig, self.ours, self.reference)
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
