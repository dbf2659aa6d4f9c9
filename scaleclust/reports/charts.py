"""Charts as lists of SVG shapes. The template writes them, and so escapes their text."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from scaleclust.core.arrays import Array
from scaleclust.core.pictures import BlockMatrix, Curves

WIDTH, HEIGHT = 560, 400
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 46, 12, 44
_NOISE_COLOUR = "#a5abb3"
_GOLDEN_ANGLE = 137.508
_MOST_BLOCKS = 40


class Shape(NamedTuple):
    tag: str
    attributes: dict[str, Any]
    text: str
    tooltip: str


@dataclass
class Chart:
    title: str
    caption: str = ""
    shapes: list[Shape] = field(default_factory=list)

    def draw(self, tag: str, text: str = "", tooltip: str = "", **attributes: Any) -> None:
        rounded = {
            name.replace("_", "-"): round(float(value), 2)
            if isinstance(value, float | np.number)
            else value
            for name, value in attributes.items()
        }
        self.shapes.append(Shape(tag, rounded, text, tooltip))

    def line(self, points: Any, colour: str = "currentColor", **attributes: Any) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.draw("polyline", points=path, fill="none", stroke=colour, **attributes)


class Palette(NamedTuple):
    """A cluster's colour follows from its id, so it is the same from night to night."""

    names: dict[int, str]

    @classmethod
    def of(cls, summary: dict[str, Any]) -> "Palette":
        ids = summary["cluster_ids"]
        return cls(dict(zip(ids, map(str, summary.get("cluster_names", ids)), strict=True)))

    def name(self, cluster: int) -> str:
        return self.names.get(cluster, "noise" if cluster == -1 else str(cluster))


def colour_of(cluster: int) -> str:
    hue, lightness = (210 + cluster * _GOLDEN_ANGLE) % 360, (48, 38, 58)[cluster % 3]
    return _NOISE_COLOUR if cluster == -1 else f"hsl({hue:.0f},62%,{lightness}%)"


class Axis(NamedTuple):
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def across(cls, values: Any) -> "Axis":
        return cls(*_padded(values), _LEFT, WIDTH - _RIGHT)

    @classmethod
    def up(cls, values: Any) -> "Axis":
        return cls(*_padded(values), HEIGHT - _BOTTOM, _TOP)

    def __call__(self, value: Any) -> Any:
        return self.start + (np.asarray(value) - self.low) / (self.high - self.low) * (
            self.end - self.start
        )

    def ticks(self, least_step: float = 0) -> list[tuple[float, str]]:
        rough = max((self.high - self.low) / 6, least_step)
        unit = 10 ** np.floor(np.log10(rough))
        step = unit * next(factor for factor in (1, 2, 5, 10) if factor * unit >= rough)
        values = np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1) * step + 0.0
        return [(self(value), f"{value:.6g}") for value in values]

    def draw_upright(self, chart: Chart, label: str) -> None:
        for y, text in self.ticks():
            chart.line([(_LEFT, y), (WIDTH - _RIGHT, y)], opacity=0.12)
            chart.draw("text", text, x=_LEFT - 6, y=y + 4, text_anchor="end")
        turned = f"translate(11,{(self.start + self.end) / 2}) rotate(-90)"
        chart.draw("text", label, transform=turned, text_anchor="middle")


def _padded(values: Any) -> tuple[float, float]:
    low, high = float(np.min(values)), float(np.max(values))
    margin = 0.04 * (high - low) or 0.05 * abs(high) or 1.0
    return low - margin, high + margin


def curves_chart(curves: Curves) -> Chart:
    chart = Chart(curves.title)
    xs, ys = (np.concatenate([line[side] for line in curves.lines.values()]) for side in (0, 1))
    across, up = Axis.across(xs), Axis.up(ys)
    up.draw_upright(chart, curves.y_label)
    for x, text in across.ticks(least_step=1):
        chart.draw("text", text, x=x, y=HEIGHT - _BOTTOM + 16, text_anchor="middle")
    chart.draw("text", curves.x_label, x=WIDTH / 2, y=HEIGHT - 6, text_anchor="middle")
    for number, (name, (x, y)) in enumerate(curves.lines.items()):
        colour = colour_of(number)
        chart.line(zip(across(x), up(y), strict=True), colour, stroke_width=1.5)
        for point in zip(x, y, strict=True):
            tooltip = f"{name} {point[0]:g}: {point[1]:.6g}"
            chart.draw(
                "circle", "", tooltip, cx=across(point[0]), cy=up(point[1]), r=2.5, fill=colour
            )
        chart.draw("text", name, x=WIDTH - _RIGHT + 8, y=_TOP + 14 * number + 10, fill=colour)
    if curves.marked:
        x, y = across(curves.marked[0]), up(curves.marked[1])
        chart.draw("circle", "", "chosen", cx=x, cy=y, r=7, fill="none", stroke="currentColor")
        chart.caption = "The ring marks the chosen fit."
    return chart


def matrix_chart(matrix: BlockMatrix, ids: Array, palette: Palette) -> Chart:
    values = matrix.values[:_MOST_BLOCKS, :_MOST_BLOCKS]
    greatest, side = float(abs(values).max()), (HEIGHT - 24) / len(values)
    shown = f"The first {len(values)} clusters. " * (len(values) < len(ids))
    chart = Chart(matrix.title, f"{shown}Darker is greater, up to {greatest:.3g}; red is negative.")
    left = (WIDTH - HEIGHT) / 2 + 24
    names = [palette.name(cluster) for cluster in ids.tolist()]
    for row, column in np.ndindex(values.shape):
        value = float(values[row, column])
        chart.draw(
            "rect",
            tooltip=f"{names[row]} to {names[column]}: {value:.4g}",
            x=left + column * side,
            y=row * side,
            width=side - 1,
            height=side - 1,
            fill="#2563c9" if value >= 0 else "#c9372c",
            opacity=0.04 + 0.96 * (abs(value) / (greatest or 1)) ** 0.5,
        )
    for at in range(0, len(values), len(values) // 21 + 1):
        chart.draw("text", names[at], x=left - 5, y=(at + 0.5) * side + 4, text_anchor="end")
        chart.draw(
            "text", names[at], x=left + (at + 0.5) * side, y=HEIGHT - 9, text_anchor="middle"
        )
    return chart
