"""The unseen split: a shipping line's site, a browser with other tools, and other questions."""

import functools
from collections.abc import Iterator
from random import Random

from spicegym.containers import ToolError
from spicegym.envs.tools.actions import Call, call
from spicegym.envs.tools.calc.tools import calculate
from spicegym.envs.tools.tasks import ToolTask, answering, made_up_names
from spicegym.envs.tools.toolbox import State
from spicegym.envs.tools.web.site import HOME, VIEW_LINES, Page, Question, click_url, opening_state, view
from spicegym.envs.tools.world import World, submit

_POLICY = "Find the answer on the pages of the Tern Line. Its front page is open."
_FLEETS = ("Star", "Queen", "Spirit", "Venture", "Pride", "Trader", "Runner")
_SEAS = ("Arctic", "Baltic", "Coral", "Ionian", "Nordic", "Pacific", "Tasman", "Aegean")
_WATCHES = ("Dawn", "Noon", "Dusk", "Night", "Relief", "Reserve")
_PORTS = ("Ardmouth", "Brinesea", "Cleeve", "Dunquay", "Eelsby", "Firthend", "Gullwick")
# Each fact's values, and the question that asks for it.
_FACTS = {
    "Length in metres": (range(60, 400), "How many metres long is {}?"),
    "Tonnage": (range(2000, 90_000), "Give the tonnage of {}."),
    "Year built": (range(1950, 2025), "In which year was {} built?"),
    "Cabins": (range(20, 900), "How many cabins does {} have?"),
    "Crew": (range(12, 400), "How large a crew sails on {}?"),
    "Licence": (range(100_000, 1_000_000), "Which licence does {} hold?"),
    "Days at sea": (range(300, 9000), "For how many days has {} been at sea?"),
    "Locker": (range(100, 1000), "Which locker belongs to {}?"),
    "Berths": (range(11, 99), "How many berths are there in {}?"),
    "Mooring fee": (range(100, 900), "How much does it cost to moor in {}?"),
}
_OF_A_SHIP, _OF_A_CAPTAIN, _OF_A_PORT = list(_FACTS)[:5], list(_FACTS)[5:8], list(_FACTS)[8:]
# Questions on one fact of two ships, of which the first has the larger value.
_SUMS = (
    ("Length in metres", "By how many metres is {} longer than {}?", "{} - {}"),
    (
        "Length in metres",
        "Moored in a row with {n} metres between them, how long are {} and {}?",
        "{} + {n} + {}",
    ),
    ("Tonnage", "Give the mean tonnage of {} and {}.", "({} + {}) / 2"),
    ("Tonnage", "By how much does {n} times the tonnage of {} exceed that of {}?", "{n} * {} - {}"),
    ("Year built", "How many years younger is {} than {}?", "{} - {}"),
    ("Cabins", "With {n} guests to a cabin, how many can {} and {} take in all?", "{n} * ({} + {})"),
    ("Cabins", "At {n} towels a cabin, how many more towels does {} need than {}?", "{n} * ({} - {})"),
    ("Crew", "The crews of {} and {} dine with {n} visitors. How many people is that?", "{} + {} + {n}"),
)


def go_home(site: State) -> str:
    """Open the front page, and show its first five lines."""
    return click_url(site, HOME)


def open_link(site: State, text: str) -> str:
    """Open the link on show whose [text] this is."""
    for line in view(site).casefold().splitlines():
        if url := line.partition(f"[{text.casefold()}](")[2]:
            return click_url(site, url.removesuffix(")"))
    raise ToolError(f"No link on show reads {text!r:.80}.")


def show_lines(site: State, first: int) -> str:
    """Show five lines of this page, from line number `first`."""
    url, _ = site["_history"][-1]
    if not 1 <= first <= len(site["pages"][url]):
        raise ToolError(f"This page has lines 1 to {len(site['pages'][url])}.")
    site["_history"] = [[url, first - 1]]
    return view(site)


@functools.cache
def pages() -> list[Page]:
    rng = Random("shipping line")
    found, numbers = [Page("Tern Line", HOME, None)], iter(rng.sample(range(1000, 10_000), 200))

    def add(parent: Page, title: str, labels: list[str] | None = None) -> Page:
        facts: dict[str, str | int] = {label: rng.choice(_FACTS[label][0]) for label in labels or ()}
        found.append(parent.links.setdefault(title, Page(title, f"/{next(numbers)}", parent, facts)))
        return found[-1]

    fleets, watches, places = (add(found[0], title) for title in ("Ships", "Captains", "Ports"))
    ports = [add(places, name, _OF_A_PORT) for name in _PORTS]
    names = map(" ".join, made_up_names(rng, len(_WATCHES) * len(_SEAS)))
    rotas = [add(watches, f"{name} watch") for name in _WATCHES]
    captains = [add(rota, next(names), _OF_A_CAPTAIN) for rota in rotas for _ in _SEAS]
    classes = {name: add(fleets, f"{name} class") for name in _FLEETS}
    ships = [add(page, f"{sea} {name}", _OF_A_SHIP) for name, page in classes.items() for sea in _SEAS]
    for captain in captains:
        captain.links["Birthplace"] = rng.choice(ports)
    for ship in ships:
        escort = rng.choice([other for other in ships if other is not ship])
        ship.links |= {"Captain": rng.choice(captains), "Home port": rng.choice(ports), "Escort": escort}
    return found


@functools.cache
def world() -> World:
    tools = (go_home, open_link, show_lines, calculate, submit)
    return World(tools, opening_state(pages()), _POLICY, copy_state=dict)


def questions(level: int) -> list[ToolTask]:
    ask = {1: _read_off, 2: _via_a_link, 3: _compared}[level]
    return [task for page in pages() if page.facts and page.links for task in ask(page)]


def _read_off(page: Page) -> Iterator[ToolTask]:
    for label, value in page.facts.items():
        plan = (*_reach(page), *_show(page, label), answering(value))
        yield Question(_FACTS[label][1].format(_named(page)), plan, template=label, topic=page.title)


def _via_a_link(page: Page) -> Iterator[ToolTask]:
    for relation, other in page.links.items():
        for label, value in other.facts.items():
            plan = (*_reach(page), *_open(page, relation), *_show(other, label), answering(value))
            asked = _FACTS[label][1].format(f"the {relation.lower()} of {_named(page)}")
            yield Question(asked, plan, template=f"{relation}: {label}", topic=page.title)


def _compared(page: Page) -> Iterator[ToolTask]:
    rng = Random(page.title)
    for label, wording, formula in _SUMS if "Tonnage" in page.facts else ():
        value = int(page.facts[label])
        if smaller := [
            p for p in pages() if p.parent is not page.parent and int(p.facts.get(label, value)) < value
        ]:
            ships, n = (page, rng.choice(smaller)), rng.randint(2, 9)
            looks = [step for ship in ships for step in (*_reach(ship), *_show(ship, label))]
            result = call("calculate", formula.format(*(ship.facts[label] for ship in ships), n=n))
            asked = wording.format(*map(_named, ships), n=n)
            yield Question(
                asked, (*looks, answering(result)), template=f"{label}: {formula}", topic=page.title
            )


def _named(page: Page) -> str:
    assert page.parent is not None
    return f"the {page.title}" if "Tonnage" in page.facts else f"{page.title} of the {page.parent.title}"


def _reach(page: Page) -> list[Call]:
    return [*_reach(page.parent), *_open(page.parent, page.title)] if page.parent else [call("go_home")]


def _open(page: Page, label: str) -> list[Call]:
    return [*_show(page, label), call("open_link", page.links[label].title)]


def _show(page: Page, label: str) -> list[Call]:
    return [call("show_lines", top + 1) for top in range(VIEW_LINES, page.line_of(label) + 1, VIEW_LINES)]
