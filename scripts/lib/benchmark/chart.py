"""The SVG chart: a panel for each sweep, with sizes on a logarithmic axis."""

import math
from typing import Callable, Iterator, Sequence
from xml.sax.saxutils import escape

from .compare import Comparison
from .contenders import Quantity
from .report import figure_text, size_text

PANEL_WIDTH, PANEL_HEIGHT, COLUMNS, LEGEND_HEIGHT = 470, 290, 2, 30
LEFT, RIGHT, TOP, BOTTOM = 75, PANEL_WIDTH - 25, 35, PANEL_HEIGHT - 35
STYLES = {"Weft": 'stroke="#0b63c5"', "libfabric 2.6": 'stroke="#c8560a" stroke-dasharray="6 3"'}


def label(x: float, y: float, anchor: str, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


def line(points: Sequence[tuple[float, float]], style: str, width: float = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke-width="{width}" {style}/>'


def axis(values: Sequence[float], log: bool) -> tuple[list[float], Callable[[float], float]]:
    """Round ticks that span the values, and the mapping from a value to its height."""
    if log:
        low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
        ticks = [10.0**power for power in range(low, high + 1)]
        return ticks, lambda y: BOTTOM + (TOP - BOTTOM) * (math.log10(y) - low) / (high - low)
    decade = 10.0 ** math.floor(math.log10(max(values) / 6))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor * 6 >= max(values))
    ticks = [step * index for index in range(math.ceil(max(values) / step) + 1)]
    return ticks, lambda y: BOTTOM + (TOP - BOTTOM) * y / ticks[-1]


def panel(sweep: Comparison) -> Iterator[str]:
    is_time = sweep.quantity is Quantity.TIME
    series = [[point.ours for point in sweep.points], [point.theirs for point in sweep.points]]
    ticks, height = axis(series[0] + series[1], is_time)
    span = math.log2(sweep.points[-1].size)
    across = [LEFT + (RIGHT - LEFT) * math.log2(point.size) / span for point in sweep.points]
    title = f"{sweep.title} ({'lower' if is_time else 'higher'} is better)"
    yield label(LEFT, TOP - 14, "start", title, 'font-weight="bold" font-size="14"')
    for tick in ticks:
        words = figure_text(tick, sweep.quantity) if tick else "0"
        yield line([(LEFT, height(tick)), (RIGHT, height(tick))], 'stroke="#ddd"')
        yield label(LEFT - 8, height(tick) + 4, "end", words)
    for x, point in list(zip(across, sweep.points))[::4]:
        yield line([(x, TOP), (x, BOTTOM + 4)], 'stroke="#eee"')
        yield label(x, BOTTOM + 18, "middle", size_text(point.size))
    for values, style in zip(series, STYLES.values()):
        yield line([(x, height(value)) for x, value in zip(across, values)], style, 2)


def svg(sweeps: Sequence[Comparison]) -> str:
    width = COLUMNS * PANEL_WIDTH
    height = LEGEND_HEIGHT + math.ceil(len(sweeps) / COLUMNS) * PANEL_HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        f'width="{width}" height="{height}" font-family="sans-serif" font-size="12" fill="#222">',
        "<title>Latency and bandwidth by message size</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for index, (name, style) in enumerate(STYLES.items()):
        x = LEFT + 110 * index
        parts += [line([(x, 18), (x + 30, 18)], style, 2), label(x + 38, 22, "start", name)]
    for index, sweep in enumerate(sweeps):
        x, y = index % COLUMNS * PANEL_WIDTH, LEGEND_HEIGHT + index // COLUMNS * PANEL_HEIGHT
        parts += [f'<g transform="translate({x} {y})">', *panel(sweep), "</g>"]
    return "\n".join([*parts, "</svg>", ""])
