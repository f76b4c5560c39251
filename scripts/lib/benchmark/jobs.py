"""MPI jobs of traffic.c that stay up between measurements, asleep, so that a pair takes only
milliseconds. One job can be lucky in where its memory lies, so a contender takes several in turn.
"""

import contextlib
import itertools
import re
import select
import socket
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Optional, Sequence

from .contenders import (
    RUN_LIMIT,
    Contender,
    Figures,
    Quantity,
    Rig,
    RunFailed,
    mpi_program,
    peer,
    start,
    stop,
)

LAUNCH = Path(__file__).with_name("launch")
JOBS_EACH = 5
ONE_SIDED = "put", "get", "fetch-add"


@dataclass(frozen=True)
class Route:
    """An MPI, the way that its messages take as `launch` names it, and the folder of Weft."""

    mpi: str
    name: str
    weft: Optional[Path] = None

    def command(self) -> list[object]:
        return [LAUNCH, self.mpi, self.name]

    def environment(self, rig: Rig) -> dict[str, object]:
        return {"WEFT": self.weft.parent if self.weft else "", "CPUS": "{},{}".format(*rig.cpus)}

    def library(self) -> Optional[Path]:
        if self.name.startswith("libfabric:"):
            return (peer("reference") / "lib/libfabric.so.1").resolve()
        return (self.weft / "libfabric.so.1").resolve() if self.weft else None


class Job:
    def __init__(self, rig: Rig, route: Route) -> None:
        self.route = route
        self.folder = tempfile.TemporaryDirectory()
        self.ranks: list[socket.socket] = []
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(f"{self.folder.name}/socket")
        self.listener.listen()
        command = [*route.command(), mpi_program("traffic", route.mpi), self.listener.getsockname()]
        self.process = start(command, TMPDIR=self.folder.name, **route.environment(rig))

    def check_library(self, rank: socket.socket) -> None:
        credentials = rank.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        maps = Path(f"/proc/{struct.unpack('3i', credentials)[0]}/maps").read_text()
        mapped, wanted = set(re.findall(r"/.*/libfabric\.so.*", maps)), self.route.library()
        if wanted and mapped != {str(wanted)}:
            raise RunFailed(f"a rank mapped {sorted(mapped)}, and not {wanted} alone")

    def await_ranks(self) -> None:
        self.listener.settimeout(0.1)
        for _ in range(10 * RUN_LIMIT):
            if len(self.ranks) == 2:
                return
            if self.process.poll() is not None:
                break
            with contextlib.suppress(socket.timeout):
                self.ranks.append(self.listener.accept()[0])
                self.check_library(self.ranks[-1])
        raise RunFailed(self.close() or "the job did not start")

    def time(self, test: str, size: int, seconds: float) -> float:
        try:
            for rank in self.ranks:
                rank.sendall(f"{test} {size} {seconds}\n".encode())
            # Only rank 0 answers, and we do not know which of the two it is.
            ready = select.select(self.ranks, [], [], RUN_LIMIT)[0]
            return float(ready[0].recv(256).split()[2])
        except (OSError, IndexError, ValueError) as error:
            raise RunFailed(self.close() or f"{test} gave no figure") from error

    def dismiss(self) -> None:
        for each in self.listener, *self.ranks:
            each.close()

    def close(self) -> str:
        """Ends the job, and returns the first line of its complaints."""
        self.dismiss()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=5)
        stop(self.process)
        self.folder.cleanup()
        errors = self.process.stderr.read() if self.process.stderr else ""
        return next((line for line in errors.splitlines() if line.strip("- ")), "")


class Jobs:
    """The jobs that are up. Rows that name the same route share them."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.groups: dict[object, list[Job]] = {}

    def group(self, route: Route, key: object) -> list[Job]:
        jobs = self.groups.setdefault((route, key), [])
        while len(jobs) < JOBS_EACH:
            jobs.append(Job(self.rig, route))
        for job in jobs:
            job.await_ranks()
        return jobs

    def traffic(self, route: Route, test: str, quantity: Quantity, twin: bool = False) -> Contender:
        """A twin has jobs of its own, for comparing a route with itself."""
        turns = itertools.cycle(range(JOBS_EACH))

        def run(sizes: Sequence[int]) -> Figures:
            job = self.group(route, (twin, test in ONE_SIDED))[next(turns)]
            times = {size: job.time(test, size, self.rig.seconds / 2) for size in sizes}
            return {size: quantity.of(size, each) for size, each in times.items()}

        return run

    def close(self) -> None:
        jobs = [job for group in self.groups.values() for job in group]
        self.groups.clear()
        for job in jobs:
            job.dismiss()
        for job in jobs:
            job.close()
