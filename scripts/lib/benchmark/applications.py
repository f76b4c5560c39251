"""Whole programs from Debian, unchanged, under Open MPI 5, whose ABI they have."""

import itertools
import re
import tempfile
from pathlib import Path
from typing import Callable, Sequence

from .contenders import Contender, Figures, Rig, RunFailed, output_of, peer
from .jobs import Route

# A liquid of 144 atoms, as at the end of strong scaling: a step is mostly small messages.
LAMMPS_STEPS = 10_000
LAMMPS_INPUT = f"""\
lattice fcc 0.8442
region box block 0 4 0 3 0 3
create_box 1 box
create_atoms 1 box
mass 1 1
velocity all create 1.44 1
pair_style lj/cut 1.1225
pair_coeff 1 1 1 1
fix 1 all nvt temp 1 1 0.5
neigh_modify every 1 delay 0 check yes
run {LAMMPS_STEPS}
"""

# HPC Challenge reads the first word of each line, and skips two lines at the top and one before the
# last four. This is HPL's matrix of order 1,200 in blocks of 80 on 1 x 2 ranks, which sizes the
# other kernels. PTRANS has a longer run of its own.
PTRANS_ORDER = 2000
HPL_INPUT = "- - - 8 1 1200 1 80 0 1 1 2 16 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8"
HPCC_INPUT = f"{HPL_INPUT} - 1 {PTRANS_ORDER} 0 80"

Times = dict[str, float]


def launch(rig: Rig, route: Route, folder: str, *program: str) -> str:
    command = ["env", "-C", folder, *route.command(), "env"]
    command += [f"LD_LIBRARY_PATH={peer(route.mpi) / 'lib'}", *program]
    return output_of(command, TMPDIR=folder, OMP_NUM_THREADS=1, **route.environment(rig))


def lammps(rig: Rig, route: Route, folder: str) -> Times:
    Path(folder, "input").write_text(LAMMPS_INPUT)
    output = launch(rig, route, folder, "lmp", "-in", "input", "-log", "none")
    loop = re.search(rf"Loop time of (\S+) on 2 procs for {LAMMPS_STEPS} steps", output)
    if not loop:
        raise RunFailed("LAMMPS did not finish on two ranks")
    return {"step": float(loop[1]) / LAMMPS_STEPS}


def hpcc(rig: Rig, route: Route, folder: str) -> Times:
    Path(folder, "hpccinf.txt").write_text("\n".join([*HPCC_INPUT.split(), ""]))
    launch(rig, route, folder, "hpcc")
    output = Path(folder, "hpccoutf.txt").read_text()
    summary = dict(re.findall(r"(?m)^(\w+)=(.*)", output))
    if (summary.get("Success"), summary.get("CommWorldProcs")) != ("1", "2"):
        raise RunFailed("HPC Challenge did not pass its checks on two ranks")
    # The summary has whichever size did best. The last line of ours has its slowest of five runs.
    gigabytes = re.findall(rf"(?m)^WALL +{PTRANS_ORDER} .* PASSED +(\S+)", output)[-1]
    return {
        "random-access": 1e-9 / float(summary["MPIRandomAccess_GUPs"]),
        "ptrans": 8 * PTRANS_ORDER**2 / (1e9 * float(gigabytes)),
        "fft": sum(float(time) for name, time in summary.items() if "MPIFFT_time" in name),
    }


class Application:
    """One run gives several figures, so the rows for those share their runs."""

    def __init__(self, rig: Rig, run: Callable[[Rig, Route, str], Times]) -> None:
        self.rig, self.run = rig, run
        self.runs: dict[Route, list[Times]] = {}

    def contender(self, route: Route, figure: str) -> Contender:
        turns = itertools.count()

        def run(sizes: Sequence[int]) -> Figures:
            runs, turn = self.runs.setdefault(route, []), next(turns)
            while len(runs) <= turn:
                with tempfile.TemporaryDirectory() as folder:
                    runs.append(self.run(self.rig, route, folder))
            return dict.fromkeys(sizes, runs[turn][figure])

        return run
