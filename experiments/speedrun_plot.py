"""The ladder of records, as an SVG."""

from collections.abc import Mapping, Sequence
from html import escape
from statistics import fmean

_LEFT, _RIGHT, _ROW = 250, 590, 30


def draw(seconds: Mapping[str, Sequence[float]]) -> str:
    """A bar for each record's mean time, and a dot for each of its runs."""
    longest, height = max(map(max, seconds.values())), _ROW * len(seconds) + 40

    def x(time: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * time / longest, 1)

    parts = [f'<rect width="640" height="{height}" fill="white"/>']
    for row, (title, times) in enumerate(seconds.items()):
        y = 20 + _ROW * row
        parts.append(f'<text x="10" y="{y + 4}">{escape(title)}</text>')
        parts.append(f'<path d="M{_LEFT} {y}H{x(fmean(times))}" stroke="#9ecae1" stroke-width="18"/>')
        parts += [f'<circle cx="{x(time)}" cy="{y}" r="2.5" fill="#0072b2"/>' for time in times]
        parts.append(f'<text x="{x(max(times)) + 8:.1f}" y="{y + 4}">{fmean(times):.1f}</text>')
    parts.append(f'<text x="{_LEFT}" y="{height - 12}">processor seconds; a dot is one run</text>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 {height}"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])
