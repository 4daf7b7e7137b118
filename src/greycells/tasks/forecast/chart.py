"""Draw history, forecast and interval as SVG, which opens in any browser and needs no library."""

from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Array

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 900, 260, 90, 50, 34, 36
_STYLE = """
text { font: 12px system-ui, sans-serif; fill: #555 } .title { font-size: 14px; fill: #111 }
polyline { fill: none; stroke-width: 1.6; stroke-linejoin: round; stroke-linecap: round }
.history { stroke: #444 } .forecast { stroke: #0072b2 } .interval { fill: #0072b2; opacity: 0.18 }
line { stroke: #e4e4e4 }"""


class Subplot(NamedTuple):
    title: str
    first: int  # the calendar step of the history's first value
    history: Array
    forecast: Array
    low: Array
    high: Array


def chart(subplots: Sequence[Subplot], name_steps: Callable[[Array], list[str]]) -> str:
    """The subplots, one above the other."""
    groups = (
        f'<g transform="translate(0 {i * HEIGHT})">{_subplot(p, name_steps)}</g>'
        for i, p in enumerate(subplots)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {len(subplots) * HEIGHT}">'
        f'<style>{_STYLE}</style><rect width="100%" height="100%" fill="white"/>'
        f"{''.join(groups)}</svg>\n"
    )


def _subplot(subplot: Subplot, name_steps: Callable[[Array], list[str]]) -> str:
    past, total = len(subplot.history), len(subplot.history) + len(subplot.forecast)
    levels = _ticks(np.concatenate(subplot[2:]))

    def x(steps: Array) -> Array:
        return LEFT + steps / (total - 1) * (WIDTH - LEFT - RIGHT)

    def y(values: Array) -> Array:
        share = (values - levels[0]) / (levels[-1] - levels[0])
        return HEIGHT - BOTTOM - share * (HEIGHT - TOP - BOTTOM)

    def points(steps: Array, values: Array) -> str:
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x(steps), y(values), strict=True))

    parts = [f'<text class="title" x="{LEFT}" y="20">{escape(subplot.title)}</text>']
    for level, height in zip(levels, y(levels), strict=True):
        parts.append(
            f'<line x1="{LEFT}" x2="{WIDTH - RIGHT}" y1="{height:.1f}" y2="{height:.1f}"/>'
        )
        parts.append(
            f'<text x="{LEFT - 8}" y="{height + 4:.1f}" text-anchor="end">{level:,.12g}</text>'
        )
    marks = np.unique(np.linspace(0, total - 1, 5).round().astype(int))
    for place, name in zip(x(marks), name_steps(subplot.first + marks), strict=True):
        parts.append(
            f'<text x="{place:.1f}" y="{HEIGHT - 16}" text-anchor="middle">'
            f"{escape(name[:16])}</text>"
        )

    # The forecast and its interval open out from the last value that was seen.
    present = np.flatnonzero(~np.isnan(subplot.history))
    ahead = np.append(present[-1:], np.arange(past, total))
    middle, low, high = (np.append(subplot.history[present[-1:]], line) for line in subplot[3:])
    parts.append(
        f'<polygon class="interval" points="{points(ahead, high)} '
        f'{points(ahead[::-1], low[::-1])}"/>'
    )
    for run in np.split(present, np.flatnonzero(np.diff(present) > 1) + 1):
        run = np.append(run, run[-1:])  # so that a lone value shows as a dot
        parts.append(f'<polyline class="history" points="{points(run, subplot.history[run])}"/>')
    parts.append(f'<polyline class="forecast" points="{points(ahead, middle)}"/>')
    return "".join(parts)


def _ticks(values: Array) -> Array:
    """About five round numbers that span the values."""
    low, high = np.nanmin(values), np.nanmax(values)
    rough = max(high - low, 1e-9 * abs(high)) / 4 or 1.0
    magnitude = 10 ** np.floor(np.log10(rough))
    step = next(m * magnitude for m in (1, 2, 5, 10) if m * magnitude >= rough)
    first = np.floor(low / step)
    return np.arange(first, max(np.ceil(high / step), first + 1) + 1) * step
