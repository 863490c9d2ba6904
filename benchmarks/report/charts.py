"""Learning curves, drawn by matplotlib. Stages stand side by side, and runs lie over one another.

matplotlib gets numbers only. The page writes the names of runs, stages and metrics as text, so none is read
as mathtext or needs a glyph. Colours come from the stylesheet, which has a dark theme too.
"""

import bisect
import io
import math
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spicegym.benchmarks.report.runs import Curve, Run

_VALIDATION = "validation/"
# In the SVG's units, from its top left corner.
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 400, 168, 48, 392, 6, 150
_GAP, _TICK_SPACING, _TICK_WIDTH = 8, 55, 30
_MAX_POINTS, _MAX_MARKERS = 400, 30
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 10.5,
    "axes.titley": 1,  # Or each drawing would measure the ticks, to place a title above them.
    "path.simplify": False,  # The page magnifies the curves that are left when a run is hidden.
}
_DRAWING = threading.Lock()
"""matplotlib's settings are the process's, so one thread at a time borrows them."""


class Chart(NamedTuple):
    svg: str
    layout: dict[str, Any]
    """What assets/curves.js needs to find the step and the value under the pointer."""


class _Line(NamedTuple):
    kind: str
    """One of "training", "validation" and "best"."""
    run: int
    curve: Curve
    places: np.ndarray
    """Counted from the start of the stage, which need not be the same step in each run."""
    values: np.ndarray


class _Band(NamedTuple):
    """A stage's part of the horizontal axis."""

    stage: str
    left: float
    width: float
    steps: Sequence[int]
    """The runs' own numbers if they agree, and otherwise from 1."""

    def x(self, places: Any) -> Any:
        return self.left + self.width * (places + 0.5) / len(self.steps)


def draw_charts(runs: Sequence[Run]) -> list[Chart]:
    """For each metric a chart of all its stages, and then one of each stage on its own scale."""
    curves = [(number, curve) for number, run in enumerate(runs) for curve in run.curves]
    wanted = []
    for metric in dict.fromkeys(key.removeprefix(_VALIDATION) for _, c in curves for key in c["metrics"]):
        lines = [line for run, curve in curves for line in _lines(metric, run, curve)]
        views = [lines]
        if len(stages := _by_stage(lines)) > 1:
            views += stages.values()
        # Where nothing changes from step to step, as with single points, the page lists the values.
        wanted += [(metric, view) for view in views if any(np.ptp(line.values) for line in view)]
    if not wanted:
        return []
    from matplotlib import rcParams, style

    with _DRAWING, style.context(_STYLE, after_reset=True):
        canvas, charts = _Canvas(), list[Chart]()
        for metric, lines in wanted:
            rcParams["svg.hashsalt"] = str(len(charts))  # Ids that differ by chart, and not by chance.
            charts.append(canvas.draw(metric, lines))
    return charts


def _lines(metric: str, run: int, curve: Curve) -> Iterator[_Line]:
    logged = {"training": metric, "validation": _VALIDATION + metric}
    for kind, key in logged.items():
        if key in curve["metrics"]:
            values = np.array(curve["metrics"][key], dtype=float)
            places = np.flatnonzero(~np.isnan(values))
            yield _Line(kind, run, curve, places, values[places])
    if metric == "mean_reward" and (best := curve.get("best")):
        # The weights that the stage began with stand at its left edge.
        place = max(bisect.bisect(curve["steps"], best["step"]) - 1, -0.5)
        yield _Line("best", run, curve, np.array([place]), np.array([best["mean_reward"]]))


def _by_stage(lines: Sequence[_Line]) -> dict[str, list[_Line]]:
    stages: dict[str, list[_Line]] = {}
    for line in lines:
        stages.setdefault(line.curve["stage"], []).append(line)
    return stages


class _Canvas:
    """One figure serves all charts, since axes and their ticks cost more to make than to draw."""

    def __init__(self) -> None:
        from matplotlib.backends.backend_svg import FigureCanvasSVG
        from matplotlib.figure import Figure

        figure = Figure((_WIDTH / 72, _HEIGHT / 72), dpi=72, frameon=False)
        figure.subplots_adjust(_LEFT / _WIDTH, 1 - _BOTTOM / _HEIGHT, _RIGHT / _WIDTH, 1 - _TOP / _HEIGHT)
        self._backend = FigureCanvasSVG(figure)
        self._axes = figure.add_subplot(xlim=(_LEFT, _RIGHT), frameon=False, axisbelow=True)
        self._axes.tick_params(left=False, bottom=False, pad=2)
        self._axes.grid(axis="y")
        for axis in (self._axes.xaxis, self._axes.yaxis):
            axis.set_label_coords(0, 0)  # As for the title.

    def draw(self, metric: str, lines: Sequence[_Line]) -> Chart:
        for artist in (*self._axes.lines, *self._axes.patches):
            artist.remove()
        bands = self._draw_stages(lines)
        low, high = self._draw_scale(metric, np.concatenate([line.values for line in lines]))
        for line in lines:
            self._draw_line(line, bands[line.curve["stage"]].x(line.places))
        spans = [
            band._asdict() | {"steps": len(band.steps), "span": f"steps {band.steps[0]} to {band.steps[-1]}"}
            for band in bands.values()
        ]
        scale = {"low": low, "high": high, "top": _TOP, "bottom": _BOTTOM}
        return Chart(self._svg(), {"metric": metric, "bands": spans, "scale": scale})

    def _draw_stages(self, lines: Sequence[_Line]) -> dict[str, _Band]:
        numbering = {}
        for stage, own in _by_stage(lines).items():
            longest = max((line.curve["steps"] for line in own), key=len)
            agree = all(line.curve["steps"][0] == longest[0] for line in own)
            numbering[stage] = longest if agree else list(range(1, len(longest) + 1))
        # Widths go by the logarithm of the steps, so that a short stage is still seen.
        weights = np.log([len(steps) + 2 for steps in numbering.values()])
        gap = min(_GAP, 10 * _GAP / len(weights))
        widths = weights / weights.sum() * (_RIGHT - _LEFT - gap * (len(weights) - 1))
        bands, ticks, left = {}, dict[float, str](), float(_LEFT)
        for (stage, steps), width in zip(numbering.items(), widths.tolist(), strict=True):
            band = bands[stage] = _Band(stage, left, width, steps)
            self._axes.axvspan(left, left + width, gid="band", zorder=0)
            for step in _round_numbers(min(steps), max(steps), width / _TICK_SPACING, integer=True):
                x = band.x(steps.index(int(step))) if step in steps else None
                if x is not None and x - max(ticks, default=0) > _TICK_WIDTH:
                    ticks[x] = f"{step:.0f}"
            left += width + gap
        self._axes.set_xticks(list(ticks), ticks.values())
        return bands

    def _draw_scale(self, metric: str, values: np.ndarray) -> tuple[float, float]:
        low, high = float(values.min()), float(values.max())
        if metric == "success_rate":
            low, high = min(low, 0), max(high, 1)
        elif math.isclose(low, high, rel_tol=1e-5, abs_tol=1e-100):
            low, high = (min(low, 0), max(high, 0)) if abs(high) > 1e-100 else (0, 1)
        margin = (high - low) / 20
        ticks = _round_numbers(low - margin, high + margin, 5)
        form = "{:.0%}" if metric == "success_rate" else "{:.6g}"
        # Rounding errors would turn the tick at zero into 1e-17.
        self._axes.set_yticks(ticks, [form.format(tick if abs(tick) > margin / 1e6 else 0) for tick in ticks])
        return self._axes.set_ylim(low - margin, high + margin)

    def _draw_line(self, line: _Line, x: np.ndarray) -> None:
        def plot(kind: str, y: np.ndarray, marker: str = "", size: float = 5) -> None:
            gid = f"{kind} of-run-{line.run} run-{line.run % 8}"
            self._axes.plot(
                x, y, marker=marker, markersize=size, gid=gid, zorder=2 + (line.kind != "training")
            )

        x, values = _binned(x), _binned(line.values)
        if line.kind == "best":
            plot("best", values, "*", size=16)
        elif line.kind == "validation":
            plot("validation", values, "o" if len(values) <= _MAX_MARKERS else "")
        elif len(values) < 10:
            plot("curve", values, "o")
        else:
            plot("raw", values)
            plot("smoothed", _smoothed(values))

    def _svg(self) -> str:
        """With classes for the stylesheet, in place of matplotlib's styles and the ids of its groups."""
        file = io.StringIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        self._backend.print_svg(file, metadata=no_metadata)  # type: ignore[no-untyped-call]
        svg = "<svg" + file.getvalue().partition("<svg")[2]
        svg = re.sub(r'<style.*?</style>| (style|clip-path)="[^"]*"', "", svg)
        return re.sub(r'<g id="(.*?)(_\d+)?"', r'<g class="\1"', svg)


def _round_numbers(low: float, high: float, intervals: float, *, integer: bool = False) -> list[float]:
    from matplotlib.ticker import MaxNLocator

    steps = [1, 2, 5, 10] if integer else [1, 2, 2.5, 5, 10]
    locator = MaxNLocator(
        max(round(intervals), 1), steps=steps, integer=integer, min_n_ticks=1 if integer else 3
    )
    return [tick for tick in locator.tick_values(low, high) if low <= tick <= high]


def _binned(values: np.ndarray) -> np.ndarray:
    """A long stage is drawn from the means of neighbouring steps."""
    starts = np.arange(0, len(values), math.ceil(len(values) / _MAX_POINTS))
    return np.asarray(np.add.reduceat(values, starts) / np.diff(starts, append=len(values)))


def _smoothed(values: np.ndarray) -> np.ndarray:
    """Means over about a tenth of the points. The window narrows at the ends, to stay centred."""
    reach = (len(values) + 10) // 20
    halves = (min(reach, place, len(values) - 1 - place) for place in range(len(values)))
    return np.array([values[place - half : place + half + 1].mean() for place, half in enumerate(halves)])
