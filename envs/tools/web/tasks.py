"""Generated questions about the company, each with the clicks that answer it."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from spicegym.envs.tools.actions import Call, call
from spicegym.envs.tools.tasks import ToolTask, answering, distinct
from spicegym.envs.tools.web.browser import HOME, VIEW_LINES
from spicegym.envs.tools.web.company import Page, company
from spicegym.tasks.splits import run_format

LEVELS = (1, 2, 3)


@dataclass(frozen=True, eq=False, kw_only=True)
class Question(ToolTask):
    """Its `group` is the page that holds the answer, since several paths lead to one fact."""

    topic: str
    """The person or product that it names first."""


def generate(level: int) -> list[ToolTask]:
    ask = {1: _look_up, 2: _follow_a_link, 3: _add_up}[level]
    return distinct([task for page in [*company().people, *company().products] for task in ask(page)])


def _look_up(page: Page) -> Iterator[ToolTask]:
    for label, value in page.facts.items():
        plan = (*_reach(page), *_scroll_to(page, label), answering(value))
        yield Question(
            f"What is the {label.lower()} of {_named(page)}?", plan, group=page.title, topic=page.title
        )


def _follow_a_link(page: Page) -> Iterator[ToolTask]:
    for relation, other in page.links.items():
        for label, value in other.facts.items():
            plan = (*_reach(page), *_click(page, relation), *_scroll_to(other, label), answering(value))
            instruction = f"What is the {label.lower()} of the {relation.lower()} of {_named(page)}?"
            group = page.title if run_format.get() == 1 else other.title
            yield Question(instruction, plan, group=group, topic=page.title)


def _add_up(page: Page) -> Iterator[ToolTask]:
    rng = Random(page.title)
    for label in ("Price", "Weight in grams") * 3 if "Price" in page.facts else ():
        other = rng.choice([product for product in company().products if product.parent is not page.parent])
        items = [(rng.randint(2, 9), product) for product in (page, other)]
        looks = [step for _, product in items for step in (*_reach(product), *_scroll_to(product, label))]
        sum_of = call("calculate", " + ".join(f"{count} * {item.facts[label]}" for count, item in items))
        listed = " and ".join(f"{count} of {_named(product)}" for count, product in items)
        instruction = f"What is the total {label.lower()} of {listed}?"
        gist = " ".join([label, *sorted((page.title, other.title))])
        yield Question(
            instruction, (*looks, answering(sum_of)), group=page.title, gist=gist, topic=page.title
        )


def _named(page: Page) -> str:
    assert page.parent is not None
    return f"the {page.title}" if "Price" in page.facts else f"{page.title} in the {page.parent.title} team"


def _reach(page: Page) -> list[Call]:
    if page.parent is None:
        return [call("click_url", HOME)]
    return [*_reach(page.parent), *_click(page.parent, page.title)]


def _click(page: Page, label: str) -> list[Call]:
    return [*_scroll_to(page, label), call("click_url", page.links[label].url)]


def _scroll_to(page: Page, label: str) -> list[Call]:
    return [call("scroll_down")] * (page.line_of(label) // VIEW_LINES)
