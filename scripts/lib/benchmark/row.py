"""One row of the table, and what it is compared with."""

from dataclasses import dataclass
from typing import Optional, Sequence

from .contenders import Contender, Quantity

# For rows with many sizes, and for programs that take long to start.
FEWER_PAIRS = 11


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
    pairs: int = 25
    # What scripts/peer must install, beside the reference.
    needs: Sequence[str] = ()
    packages: Sequence[str] = ()  # Debian's

    def pairs_against(self, rival: Rival) -> int:
        return min(self.pairs, FEWER_PAIRS) if rival.label == "UCX" else self.pairs
