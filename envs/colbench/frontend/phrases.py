"""Colours, places and things in a client's words."""

import colorsys
import math
from collections.abc import Sequence

from spicegym.envs.colbench.frontend.page import WIDTH, Item

_HUES = {
    15: "red",
    42: "orange",
    68: "yellow",
    160: "green",
    192: "teal",
    250: "blue",
    295: "purple",
    342: "pink",
}
_LONGEST_QUOTE = 160


def colours_differ(first: str, second: str) -> bool:
    return math.dist(_channels(first), _channels(second)) > 12


def colour_name(colour: str) -> str:
    channels = _channels(colour)
    hue, light, _ = colorsys.rgb_to_hls(*(channel / 255 for channel in channels))
    if max(channels) - min(channels) < (32 if 0.1 < light < 0.85 else 10):
        name = "white" if light > 0.98 else "black" if light < 0.08 else "grey"
    else:
        name = next((name for bound, name in _HUES.items() if hue * 360 < bound), "red")
        name = "brown" if name == "orange" and light < 0.4 else name
    shade = "" if name in ("white", "black") else "light " if light > 0.72 else "dark " if light < 0.3 else ""
    return f"{shade}{name} ({colour})"


def quoted(text: str, longest: int = _LONGEST_QUOTE) -> str:
    return f'"{text}"' if len(text) <= longest else f'"{text[:longest].rstrip()}..."'


def pixels(length: float) -> str:
    return f"{max(round(length / 10) * 10, 0 if length < 1 else 10)} px"


def size_of(item: Item) -> str:
    if item.width >= WIDTH - 20:
        return f"full width and {pixels(item.height)} high"
    return f"{pixels(item.width)} wide and {pixels(item.height)} high"


def place_of(row: Sequence[Item]) -> str:
    left, right = min(item.left for item in row), max(item.left + item.width for item in row)
    down = "at the very top" if row[0].top < 5 else f"{pixels(row[0].top)} from the top"
    if right - left >= WIDTH - 20:
        return down
    if abs(left + right - WIDTH) < 24:
        return f"{down}, centred"
    if left > WIDTH - right:
        return f"{down}, {pixels(WIDTH - right)} from the right"
    return f"{down}, {pixels(left)} from the left"


def lettering_of(item: Item) -> str:
    return f"{'bold ' * item.bold}{item.size} px {colour_name(item.colour)}"


def noun_for(item: Item) -> str:
    if item.kind != "box":
        return "input field" if item.kind == "field" else item.kind
    if item.width >= WIDTH - 20:
        return "band"
    return "button" if item.height <= 70 and item.width <= 320 else "panel"


def mention(item: Item) -> str:
    """Enough to tell which of a page's items is meant."""
    return quoted(item.text, 40) if item.kind == "text" else f"the {noun_for(item)} ({place_of([item])})"


def describe(row: Sequence[Item]) -> str:
    """Like items that stand side by side."""
    first = row[0]
    if first.kind == "text":
        texts = ", ".join(quoted(item.text, max(_LONGEST_QUOTE * 2 // (len(row) + 1), 20)) for item in row)
        return f"the text {texts}{' side by side' * (len(row) > 1)} in {lettering_of(first)}, {place_of(row)}"
    look = f"{'rounded ' * first.rounded}{'outlined ' * first.outlined}"
    noun = f"{look}{colour_name(first.colour) + ' ' if first.colour else ''}{noun_for(first)}"
    if len(row) > 1:
        return f"{len(row)} {noun}s side by side, each {size_of(first)}, {place_of(row)}"
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}, {size_of(first)}, {place_of(row)}"


def _channels(colour: str) -> bytes:
    return bytes.fromhex(colour.removeprefix("#"))
