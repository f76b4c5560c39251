"""Paired measurement. A machine's speed drifts from second to second, so two contenders run back
to back, in alternating order, and the figure that counts is the median of the pairs' ratios.
"""

from dataclasses import dataclass, field
from statistics import median, quantiles
from typing import Any, Callable, Optional

from .contenders import Quantity, RunFailed
from .row import Rival, Row
from .rows import ITSELF


@dataclass
class Point:
    """Medians at one size, and the pairs of figures that they come from."""

    size: int
    ours: float
    theirs: float
    ratio: float
    samples: list[tuple[float, float]] = field(default_factory=list)

    def spread(self) -> tuple[float, float]:
        """The quartiles of the pairs' ratios: half of the pairs lie between them."""
        ratios = [ours / theirs for ours, theirs in self.samples]
        if len(ratios) < 2:
            return self.ratio, self.ratio
        low, _, high = quantiles(ratios, method="inclusive")
        return low, high


@dataclass
class Comparison:
    row: str
    title: str
    quantity: Quantity
    rival: str
    target: Optional[float]
    pairs: int
    points: list[Point] = field(default_factory=list)
    failure: str = ""

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Comparison":
        points = [Point(**point) for point in fields["points"]]
        return Comparison(**fields | {"quantity": Quantity(fields["quantity"]), "points": points})

    def badness(self, ratio: float) -> float:
        if self.rival == ITSELF:
            return abs(ratio - 1)
        return ratio if self.quantity is Quantity.TIME else -ratio

    def worst(self) -> Point:
        return max(self.points, key=lambda point: self.badness(point.ratio))

    def misses(self) -> list[Point]:
        if self.target is None:
            return []
        limit = self.badness(self.target)
        return [point for point in self.points if self.badness(point.ratio) > limit]


def compare(row: Row, rival: Rival, pairs: int, on_pair: Callable[[], None]) -> Comparison:
    result = Comparison(row.name, row.title, row.quantity, rival.label, rival.target, pairs)
    sides = [("ours", row.ours), (rival.label, rival.run)]
    for sizes in row.runs:
        samples = []
        for pair in range(pairs):
            figures = {}
            for label, run in sides[:: -1 if pair % 2 else 1]:
                try:
                    figures[label] = run(sizes)
                except RunFailed as error:
                    result.failure = f"{label}: {error}"
                    return result
            samples.append((figures["ours"], figures[rival.label]))
            on_pair()
        result.points += [
            Point(
                size,
                median(ours[size] for ours, _ in samples),
                median(theirs[size] for _, theirs in samples),
                median(ours[size] / theirs[size] for ours, theirs in samples),
                [(ours[size], theirs[size]) for ours, theirs in samples],
            )
            for size in sizes
        ]
    return result
