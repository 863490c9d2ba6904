"""How a draft differs from the wanted page, judged from what each shows and never from its HTML."""

import collections
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from spicegym.envs.colbench.frontend import phrases
from spicegym.envs.colbench.frontend.page import HEIGHT, WIDTH, Item, Page

Topic = Literal["colour", "layout", "wording", "font", "picture"]
_TOLERANCE = 24
"""Pixels by which a place or a size may be off."""
_LONGEST_ROW = 6


@dataclass(frozen=True)
class Difference:
    sentence: str
    weight: float
    """Roughly, the side of a square as large as the part of the page that it concerns."""
    topics: tuple[Topic, ...]


def differences(draft: Page, wanted: Page) -> list[Difference]:
    """The largest first."""
    if draft.png == wanted.png:
        return []
    pairs, missing, surplus = _match(draft.items, wanted.items)
    found = [*_of_whole_page(draft, wanted)]
    found += [
        Difference(f"Add {phrases.describe(row)}.", _weight(row), _topics(row[0])) for row in _rows(missing)
    ]
    for row in _rows(surplus):
        others = f" and the {len(row) - 1} beside it" * (len(row) > 1)
        found.append(Difference(f"Remove {phrases.mention(row[0])}{others}.", _weight(row), _topics(row[0])))
    for have, want in pairs:
        found += _of_pair(have, want)
    return sorted(dict.fromkeys(found), key=lambda difference: -difference.weight)


def _of_whole_page(draft: Page, wanted: Page) -> Iterator[Difference]:
    if phrases.colours_differ(draft.background, wanted.background):
        sentence = f"The page's background should be {phrases.colour_name(wanted.background)}."
        yield Difference(sentence, math.sqrt(WIDTH * HEIGHT), ("colour",))
    if (family := _main_family(wanted)) and family != _main_family(draft):
        yield Difference(f"Use a {family} font.", 200, ("font",))
    if abs(draft.height - wanted.height) > 4 * _TOLERANCE:
        length = (
            "fit in the window" if wanted.height == HEIGHT else f"be {phrases.pixels(wanted.height)} long"
        )
        yield Difference(f"The page should {length}.", 300, ("layout",))


def _of_pair(have: Item, want: Item) -> Iterator[Difference]:
    name, weight = phrases.mention(have), _weight([want])
    name = name[0].upper() + name[1:]
    if have.text != want.text:
        yield Difference(f"{name} should read {phrases.quoted(want.text)}.", weight * 0.8, ("wording",))
    recoloured = bool(want.colour) and phrases.colours_differ(have.colour, want.colour)
    if want.kind == "text":
        if recoloured or have.bold != want.bold or abs(have.size - want.size) > max(2, want.size / 8):
            lettering = phrases.lettering_of(want) + ", not bold" * (have.bold and not want.bold)
            yield Difference(f"{name} should be in {lettering}.", weight * 0.6, ("font", "colour"))
    else:
        if recoloured:
            yield Difference(f"{name} should be {phrases.colour_name(want.colour)}.", weight, ("colour",))
        if max(abs(have.width - want.width), abs(have.height - want.height)) > _TOLERANCE:
            yield Difference(f"{name} should be {phrases.size_of(want)}.", weight * 0.6, _topics(want))
        if have.rounded != want.rounded:
            corners = "rounded" if want.rounded else "square"
            yield Difference(f"{name} should have {corners} corners.", weight * 0.1, ("layout",))
    if _is_displaced(have, want):
        yield Difference(f"{name} should be {phrases.place_of([want])}.", weight * 0.5, ("layout",))


def _is_displaced(have: Item, want: Item) -> bool:
    """Any of left edge, centre and right edge will do, since widths vary with the font."""
    shift, growth = have.left - want.left, have.width - want.width
    across = min(abs(shift + growth * share) for share in (0, 0.5, 1))
    return max(across, abs(have.top - want.top)) > _TOLERANCE


def _match(
    drafted: Sequence[Item], wanted: Sequence[Item]
) -> tuple[list[tuple[Item, Item]], list[Item], list[Item]]:
    """Pairs, closest first; then the wanted items and the drafted ones that are left."""
    words = {
        item.text: frozenset(re.findall(r"\w+|\S", item.text.casefold())) for item in (*drafted, *wanted)
    }
    costs = sorted(
        (cost, i, j)
        for i, have in enumerate(drafted)
        for j, want in enumerate(wanted)
        if have.kind == want.kind and (cost := _cost(have, want, words.__getitem__)) < 1
    )
    surplus, missing, pairs = dict(enumerate(drafted)), dict(enumerate(wanted)), []
    for _, i, j in costs:
        if i in surplus and j in missing:
            pairs.append((surplus.pop(i), missing.pop(j)))
    return pairs, list(missing.values()), list(surplus.values())


def _cost(have: Item, want: Item, words_of: Callable[[str], frozenset[str]]) -> float:
    """Below 1 where one is plausibly an attempt at the other."""
    distance = math.dist(have.centre, want.centre)
    if want.kind != "text":
        stretch = abs(math.log(have.width / want.width)) + abs(math.log(have.height / want.height))
        return distance / 600 + stretch / 1.5
    first, second = words_of(have.text), words_of(want.text)
    shared = len(first & second) / max(len(first | second), 1)
    if shared >= 0.5:
        return (1 - shared) / 2 + distance / 20_000
    return 0.5 + distance / 200 + abs(math.log((have.size + 1) / (want.size + 1)))


def _rows(items: Sequence[Item]) -> list[list[Item]]:
    """Like items at one height, such as a menu's links or some cards, take one sentence."""
    rows: list[list[Item]] = []
    for item in items:
        row = next((row for row in rows if len(row) < _LONGEST_ROW and _are_alike(row[0], item)), None)
        if row is None:
            rows.append([item])
        else:
            row.append(item)
    return rows


def _are_alike(first: Item, second: Item) -> bool:
    looks = [(item.kind, item.colour, item.size, item.bold, item.outlined) for item in (first, second)]
    same_size = abs(first.width - second.width) + abs(first.height - second.height) <= _TOLERANCE
    return looks[0] == looks[1] and abs(first.top - second.top) <= 4 and (first.kind == "text" or same_size)


def _weight(row: Sequence[Item]) -> float:
    # Lettering draws the eye more than a flat colour of its size does.
    return math.sqrt(sum(item.width * item.height for item in row)) * (2 if row[0].kind == "text" else 1)


def _topics(item: Item) -> tuple[Topic, ...]:
    if item.kind == "text":
        return ("wording",)
    return ("picture", "layout") if item.kind == "picture" else ("layout", "colour")


def _main_family(page: Page) -> str:
    letters = collections.Counter[str]()
    for item in page.items:
        letters[item.family] += len(item.text)
    return max(letters, key=letters.__getitem__, default="")
