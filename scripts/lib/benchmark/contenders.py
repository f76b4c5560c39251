"""The programs that scripts/bench runs. Each turns a list of sizes into one figure per size.

A figure is in seconds, messages a second or bytes a second, as its Quantity says.
"""

import contextlib
import functools
import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Callable, Sequence

SCRIPTS = Path(__file__).resolve().parents[2]
RUN_LIMIT = 60
UCX_PORT = 13337
MPI_OVERHEAD = 1e-6

Figures = dict[int, float]
Contender = Callable[[Sequence[int]], Figures]


class Quantity(str, Enum):
    """The values are the field names in fi_bench's JSON."""

    TIME = "seconds_each"
    RATE = "per_second"
    BANDWIDTH = "bytes_per_second"

    def of(self, size: int, seconds_each: float) -> float:
        if self is Quantity.TIME:
            return seconds_each
        return (size if self is Quantity.BANDWIDTH else 1) / seconds_each


class RunFailed(Exception):
    """A contender gave no figure; the text says why."""


def start(command: Sequence[object], **environment: object) -> "subprocess.Popen[str]":
    try:
        return subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        raise RunFailed(str(error)) from error


def stop(process: "subprocess.Popen[str]") -> None:
    """SIGTERM first, so that a launcher can end its ranks."""
    for signal_number in signal.SIGTERM, signal.SIGKILL:
        if process.poll() is None:
            os.killpg(process.pid, signal_number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=5)


def output_of(command: Sequence[object], **environment: object) -> str:
    process = start(command, **environment)
    try:
        output, errors = process.communicate(timeout=RUN_LIMIT)
    except subprocess.TimeoutExpired as error:
        raise RunFailed(f"{command[0]} took over {RUN_LIMIT} s") from error
    finally:
        stop(process)
    # The loader carries on after a failed LD_PRELOAD, which would measure another library.
    if process.returncode or re.search("cannot be preloaded|Weft carried no traffic", errors):
        lines = (errors or output).strip().splitlines()
        raise RunFailed(lines[0] if lines else f"{command[0]} exited with {process.returncode}")
    return output


@functools.cache
def peer(name: str) -> Path:
    """The prefix of a peer's packages, which the first call installs."""
    found = subprocess.run([SCRIPTS / "peer", name], stdout=subprocess.PIPE, text=True, check=True)
    return Path(found.stdout.strip())


def install(packages: Sequence[str]) -> None:
    """Those of Debian's packages that are missing."""
    script = '. "$1"; shift; need_packages "$@"'
    subprocess.run(
        ["bash", "-c", script, "bench", SCRIPTS / "lib/common.sh", *packages], check=True
    )


@functools.cache
def mpi_program(name: str, mpi: str) -> Path:
    """A C file of this folder, built for one MPI in the way that the MPI tests are."""
    flags = runpy.run_path(str(SCRIPTS.parent / "fabtests/mpi/run"))["compile_flags"](mpi)
    program = SCRIPTS.parent / f"build/mpi/{name}-{mpi}"
    program.parent.mkdir(parents=True, exist_ok=True)
    output_of(["gcc", "-O2", "-o", program, Path(__file__).with_name(f"{name}.c"), *flags])
    return program


def limit(figure: float) -> Contender:
    """Stands for a target that is a figure of its own, and not a ratio to another program."""
    return lambda sizes: dict.fromkeys(sizes, figure)


def is_listening(process_id: int, port: int) -> bool:
    try:
        sockets = Path(f"/proc/{process_id}/net/tcp").read_text()
    except OSError:
        return False
    return re.search(rf":{port:04X} \S+ 0A ", sockets) is not None


def guess(provider: str, size: int) -> float:
    """Roughly the seconds that a message takes, for programs that need an iteration count."""
    return {"shm": 2e-7, "tcp": 5e-6}[provider] + size / 10e9


@dataclass
class Rig:
    """What all the runs share. The caller has entered a private network namespace."""

    fi_bench: Path
    seconds: float

    def fabric(
        self,
        library: Path,
        test: str,
        quantity: Quantity,
        options: str,
        share: float = 1,
        field: str = "",
    ) -> Contender:
        """fi_bench on the libfabric.so.1 in a folder, for a share of the usual time."""
        field = field or quantity.value

        def run(sizes: Sequence[int]) -> Figures:
            command = [self.fi_bench, "--format", "json", "--tests", test, "--limit", 10]
            command += ["--time", self.seconds * share, "--sizes", ",".join(map(str, sizes))]
            report = json.loads(output_of(command + options.split(), LD_LIBRARY_PATH=library))
            if report["library"] not in (None, str((library / "libfabric.so.1").resolve())):
                raise RunFailed(f"fi_bench loaded {report['library']}, not the one in {library}")
            return {result["size"]: result[field] for result in report["results"]}

        return run

    @functools.cached_property
    def cpus(self) -> list[int]:
        """fi_bench's own choice, so that every contender runs on the same two CPUs."""
        options = "--format json --floor memory --sizes 8 --time 0.001".split()
        report = output_of([self.fi_bench, *options], LD_LIBRARY_PATH=peer("reference") / "lib")
        return list(json.loads(report)["cpus"])

    def ucx_once(self, transports: str, options: Sequence[object]) -> float:
        """Seconds per message. The client gives the server its test parameters."""
        program = [peer("reference") / "bin/ucx_perftest", "-p", UCX_PORT]
        server = start([*program, "-c", self.cpus[1]], UCX_TLS=transports)
        try:
            deadline = time.monotonic() + 10
            while not is_listening(server.pid, UCX_PORT):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RunFailed("ucx_perftest's server did not start")
                time.sleep(0.005)
            client = [*program, "127.0.0.1", "-c", self.cpus[0], "-f", "-v", *options]
            table = output_of(client, UCX_TLS=transports).strip().splitlines()
        finally:
            stop(server)
        try:
            return 1 / float(dict(zip(table[-2].split(","), table[-1].split(",")))["overall_mr"])
        except (IndexError, KeyError, ValueError, ZeroDivisionError) as error:
            raise RunFailed(f"cannot read ucx_perftest's output: {table[-2:]}") from error

    def ucx(self, provider: str, quantity: Quantity) -> Contender:
        """ucx_perftest counts iterations, not time, so each run is sized from the one before."""
        transports = {"shm": "sm,self", "tcp": "tcp"}.get(provider, provider)
        test, trips = ("tag_lat", 2) if quantity is Quantity.TIME else ("tag_bw", 1)
        last: Figures = {}

        def run_size(size: int) -> float:
            count = max(100, int(self.seconds / trips / last.get(size, guess(provider, size))))
            options = ["-t", test, "-s", size, "-n", count, "-w", count // 5]
            last[size] = self.ucx_once(transports, options)
            return quantity.of(size, last[size])

        return lambda sizes: {size: run_size(size) for size in sizes}

    def imb(self, library: Path, provider: str, benchmark: str) -> Contender:
        """Intel's MPI Benchmarks under MPICH: PingPong gives times, and Uniband rates."""
        column, scale, messages = {"PingPong": (2, 1e-6, 2), "Uniband": (3, 1.0, 64)}[benchmark]

        def run(sizes: Sequence[int]) -> Figures:
            each = sum(MPI_OVERHEAD + guess(provider, size) for size in sizes)
            count = max(1, int(self.seconds / messages / each))
            with tempfile.TemporaryDirectory() as folder:
                # In place, its run path would load Intel's MPI library instead of MPICH.
                program = shutil.copy(peer("intelmpi") / "bin/IMB-MPI1", folder)
                lengths = Path(folder, "lengths")
                lengths.write_text("".join(f"{size}\n" for size in sizes))
                command = [SCRIPTS / "mpi-run", library / "libfabric.so.1", "mpich", provider, 2]
                command += ["env", f"LD_LIBRARY_PATH={peer('mpich') / 'lib'}", program, benchmark]
                command += ["-msglen", lengths, "-iter", count, "-iter_policy", "off"]
                # Each rank has a core, so MPICH polls as it does by default, and never sleeps.
                output = output_of(
                    command,
                    HYDRA_BINDING="user:{},{}".format(*self.cpus),
                    MPIR_CVAR_CH4_PROGRESS_THROTTLE="0",
                )
            rows = [line.split() for line in re.findall(r"(?m)^ +\d+ +\d+ [ \d.]+$", output)]
            figures = {int(row[0]): float(row[column]) * scale for row in rows}
            if set(figures) != set(sizes):
                raise RunFailed(f"IMB {benchmark} did not report every size")
            return figures

        return run

    def passive(self, library: Path, mpi: str, mode: str) -> Contender:
        """passive.c under a library's own weft-run, with a rank on each CPU."""

        def run(sizes: Sequence[int]) -> Figures:
            cpus = "{},{}".format(*self.cpus)
            command: list[object] = [SCRIPTS / "netns", "--eth", library.parent / "bin/weft-run"]
            command += ["--no-key", peer(mpi) / "bin/mpiexec", "-n", 2]
            if mpi == "openmpi":
                command += ["--allow-run-as-root", "--bind-to", "core", "--mca", "osc", "rdma"]
                command += ["--mca", "btl", "self,ofi"]
            else:
                command += ["-bootstrap" if mpi == "intelmpi" else "-launcher", "fork"]
                command += ["-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
            output = output_of(
                [*command, mpi_program("passive", mpi), mode],
                HYDRA_BINDING=f"user:{cpus}",
                I_MPI_PIN_PROCESSOR_LIST=cpus,
            )
            figure = re.search(r"(?m)^seconds: (\S+)$", output)
            if not figure:
                raise RunFailed(f"the program printed no time under {mpi}")
            return dict.fromkeys(sizes, float(figure[1]))

        return run
