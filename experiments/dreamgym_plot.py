"""Held-out reward against real steps, as an SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from spicegym.benchmarks.evaluation import Evaluation

_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 620, 20, 300
_COLOURS = ("#0072b2", "#009e73", "#d55e00")


class Point(NamedTuple):
    real_steps: int
    result: Evaluation


def draw(lines: Mapping[str, Sequence[Point]]) -> str:
    """Steps are on a log scale, and each bar is a 95% interval."""
    counts = [point.real_steps for points in lines.values() for point in points]
    first, last = math.log10(min(counts)) - 0.05, math.log10(max(counts)) + 0.05
    lowest = min(point.result.ci95[0] for points in lines.values() for point in points)
    floor = min(max(math.floor(10 * lowest) / 10, 0), 0.9)

    def x(steps: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (math.log10(steps) - first) / (last - first), 1)

    def y(reward: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (min(max(reward, floor), 1) - floor) / (1 - floor), 1)

    parts = ['<rect width="640" height="350" fill="white"/>']
    for reward in (floor + (1 - floor) * fifth / 5 for fifth in range(6)):
        parts.append(f'<path d="M{_LEFT} {y(reward)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{_LEFT - 18}" y="{y(reward) + 4}">{reward:.2f}</text>')
    ticks = [digit * 10**power for power in range(math.ceil(last)) for digit in (1, 2, 3, 4, 6)]
    shown = (n for n in ticks if first <= math.log10(n) <= last)
    parts += [f'<text x="{x(n)}" y="{_BOTTOM + 18}">{n:,}</text>' for n in shown]
    parts.append('<text x="340" y="340">real steps learned from</text>')
    parts.append('<text transform="translate(16 160) rotate(-90)">real reward, held out</text>')
    for row, ((title, points), colour) in enumerate(zip(lines.items(), _COLOURS, strict=False)):
        way = " ".join(f"{x(steps)},{y(result.mean_reward)}" for steps, result in points)
        parts.append(f'<g stroke="{colour}" fill="{colour}"><polyline points="{way}" fill="none"/>')
        for steps, result in points:
            parts.append(f'<path d="M{x(steps)} {y(result.ci95[0])}V{y(result.ci95[1])}"/>')
            parts.append(f'<circle cx="{x(steps)}" cy="{y(result.mean_reward)}" r="3"/>')
        parts.append(f'<text x="540" y="{_BOTTOM - 46 + 17 * row}" stroke="none">{title}</text></g>')
    opening = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 350" text-anchor="middle"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])
