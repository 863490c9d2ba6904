"""A text browser, and the generated company site that it shows.

The browser's history is a list of [url, first line shown].
"""

import functools
import re
from dataclasses import dataclass, field
from random import Random
from typing import Any

from spicegym.containers import ToolError
from spicegym.envs.tools.tasks import ToolTask, made_up_names
from spicegym.envs.tools.toolbox import State

HOME = "/"
VIEW_LINES = 5
_LINK = re.compile(r"\]\((/[^)]*)\)")


def view(site: State) -> str:
    """The lines in view. A link is written [text](url)."""
    url, top = site["_history"][-1]
    lines = site["pages"][url]
    shown = lines[top : top + VIEW_LINES]
    return "\n".join([f"{url}, lines {top + 1} to {top + len(shown)} of {len(lines)}", *shown])


def click_url(site: State, url: str) -> str:
    """Follow a link that is in view, or "/" for the home page."""
    if url != HOME and url not in _LINK.findall(view(site)):
        raise ToolError(f"No link to {url!r:.80} is in view.")
    site["_history"] = [*site["_history"], [url, 0]]
    return view(site)


def scroll_down(site: State) -> str:
    """Show the next lines."""
    return _scroll(site, VIEW_LINES)


def scroll_up(site: State) -> str:
    """Show the lines before."""
    return _scroll(site, -VIEW_LINES)


def go_back(site: State) -> str:
    """Return to the page before."""
    if len(site["_history"]) == 1:
        raise ToolError("This is the first page.")
    site["_history"] = site["_history"][:-1]
    return view(site)


def _scroll(site: State, by: int) -> str:
    *earlier, (url, top) = site["_history"]
    if not 0 <= top + by < len(site["pages"][url]):
        raise ToolError(f"This is the {'end' if by > 0 else 'top'} of the page.")
    site["_history"] = [*earlier, [url, top + by]]
    return view(site)


MOVES = (view, click_url, scroll_down, scroll_up, go_back)

_TEAMS = ("Design", "Finance", "Legal", "Research", "Sales", "Support", "Testing", "Logistics")
_OFFICES = ("Harbour", "Hilltop", "Meadow", "Quarry", "Riverside", "Station")
_RANGES = ("Lamp", "Clock", "Kettle", "Radio", "Heater", "Blender", "Camera", "Printer")
_MODELS = ("Aria", "Bolt", "Comet", "Dune", "Echo", "Flint", "Gale", "Halo", "Iris")
_PER_TEAM = 9


@dataclass(eq=False)
class Page:
    """One line each for its title, its facts and its links, in that order."""

    title: str
    url: str
    # Pages link in cycles, so a repr that followed them would never end.
    parent: "Page | None" = field(repr=False)
    facts: dict[str, str | int] = field(default_factory=dict)
    links: dict[str, "Page"] = field(default_factory=dict, repr=False)

    def lines(self) -> list[str]:
        links = (
            f"[{label}]({page.url})" if page.parent is self else f"{label}: [{page.title}]({page.url})"
            for label, page in self.links.items()
        )
        return [f"# {self.title}", *(f"{label}: {value}" for label, value in self.facts.items()), *links]

    def line_of(self, label: str) -> int:
        return 1 + [*self.facts, *self.links].index(label)


@dataclass(frozen=True, eq=False, kw_only=True)
class Question(ToolTask):
    """Its `group` is the page that holds the answer, since several paths lead to one fact."""

    topic: str
    """The person or product that it names first."""


@dataclass(frozen=True)
class Company:
    pages: list[Page]
    people: list[Page]
    products: list[Page]


@functools.cache
def company() -> Company:
    rng = Random("company")
    home = Page("Larkfield Goods", HOME, None, {"About": "A made-up maker of things for the home"})
    pages, numbers = [home], iter(rng.sample(range(1000, 10_000), 500))

    def add(parent: Page, title: str, facts: dict[str, str | int] | None = None) -> Page:
        # An address says nothing about its page, so that the site has to be read.
        page = parent.links[title] = Page(title, f"/{next(numbers)}", parent, facts or {})
        pages.append(page)
        return page

    catalogue, teams, places = (add(home, title) for title in ("Products", "Teams", "Offices"))
    offices = [add(places, f"{name} office", _office_facts(rng)) for name in _OFFICES]
    people: list[Page] = []
    everyone = iter(made_up_names(rng, len(_TEAMS) * _PER_TEAM))
    for team in [add(teams, name) for name in _TEAMS]:
        people += [add(team, " ".join(next(everyone)), _person_facts(rng)) for _ in range(_PER_TEAM)]
    for person in people:
        others = [other for other in people if other is not person]
        person.links |= {"Office": rng.choice(offices), "Mentor": rng.choice(others)}
    products: list[Page] = []
    for kind in _RANGES:
        shelf = add(catalogue, f"{kind}s")
        products += [add(shelf, f"{model} {kind}", _product_facts(rng)) for model in _MODELS]
    for product in products:
        product.links["Designer"] = rng.choice(people)
    return Company(pages, people, products)


def _office_facts(rng: Random) -> dict[str, str | int]:
    return {"Postcode": rng.randrange(10_000, 100_000), "Number of desks": rng.randrange(100, 900)}


def _person_facts(rng: Random) -> dict[str, str | int]:
    return {
        "Phone extension": rng.randrange(1000, 10_000),
        "Room": f"{rng.choice('BCDEF')}{rng.randrange(100, 500)}",
        "Badge number": rng.randrange(100_000, 1_000_000),
    }


def _product_facts(rng: Random) -> dict[str, str | int]:
    return {
        "Part number": f"P{rng.randrange(10_000, 100_000)}",
        "Weight in grams": rng.randrange(200, 6000),
        "Stock": rng.randrange(100, 1000),
        "Power in watts": rng.randrange(100, 2000),
        "Price": rng.randrange(21, 800),
    }


def opening_state(pages: list[Page]) -> dict[str, Any]:
    return {"pages": {page.url: page.lines() for page in pages}, "_history": [[HOME, 0]]}
