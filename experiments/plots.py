"""The manual's charts, as SVG."""

import io
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOUR = "#0072b2"


def ladder(seconds: Mapping[str, Sequence[float]]) -> str:
    """A bar for each speedrun record's mean time, and a dot for each of its runs."""
    axes = _axes(0.3 * len(seconds) + 0.7, xlabel="processor seconds; a dot is one run")
    axes.barh(list(seconds), [fmean(times) for times in seconds.values()], height=0.6, color="#9ecae1")
    for row, times in enumerate(seconds.values()):
        axes.plot(times, [row] * len(times), "o", color=_COLOUR, markersize=3.5, gid=f"points {row}")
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
