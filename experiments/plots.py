"""The manual's charts, as SVG."""

import io
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from spicegym.benchmarks.evaluation import Evaluation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = ("#0072b2", "#009e73", "#d55e00")


class Point(NamedTuple):
    real_steps: int
    result: Evaluation


def reward_by_real_steps(lines: Mapping[str, Sequence[Point]]) -> str:
    """Steps are on a log scale, and each bar is a 95% interval."""
    from matplotlib.ticker import LogLocator

    axes = _axes(3.6, xscale="log", xlabel="real steps learned from", ylabel="real reward, held out")
    for (title, points), colour in zip(lines.items(), _COLOURS, strict=False):
        steps, results = zip(*points, strict=True)
        rewards = [result.mean_reward for result in results]
        axes.plot(steps, rewards, "o-", color=colour, markersize=5, label=title, gid=f"points {title}")
        lows, highs = zip(*(result.ci95 for result in results), strict=True)
        axes.vlines(steps, lows, highs, colour, linewidth=1)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 4, 6)))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    axes.grid(axis="y", color="#ddd")
    axes.legend(loc="lower right", frameon=False)
    return _svg(axes)


def ladder(seconds: Mapping[str, Sequence[float]]) -> str:
    """A bar for each speedrun record's mean time, and a dot for each of its runs."""
    axes = _axes(0.3 * len(seconds) + 0.7, xlabel="processor seconds; a dot is one run")
    axes.barh(list(seconds), [fmean(times) for times in seconds.values()], height=0.6, color="#9ecae1")
    for row, times in enumerate(seconds.values()):
        axes.plot(times, [row] * len(times), "o", color=_COLOURS[0], markersize=3.5, gid=f"points {row}")
        axes.annotate(
            f"{fmean(times):.1f}", (max(times), row), (6, 0), textcoords="offset points", va="center"
        )
    axes.invert_yaxis()
    axes.tick_params(left=False)
    return _svg(axes)


def _axes(height: float, **properties: str) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure((7, height), layout="constrained").add_subplot(axisbelow=True, **properties)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: "Axes") -> str:
    """With its text as text, and the same bytes for the same data."""
    from matplotlib import rc_context

    file = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "spicegym"}):
        axes.figure.canvas.print_figure(file, format="svg", metadata={"Date": None})
    return file.getvalue()
