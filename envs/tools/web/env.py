"""ToolUse-Web-v0: the environment, and its questions, each with the clicks that answer it."""

import functools
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from spicegym.arguments import check_whole
from spicegym.envs.tools.actions import Call, call
from spicegym.envs.tools.calc.tools import calculate
from spicegym.envs.tools.descriptions import Description, Lead
from spicegym.envs.tools.env import ToolEnv
from spicegym.envs.tools.matching import holds, tokens
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask, answering, generated
from spicegym.envs.tools.web import unseen
from spicegym.envs.tools.web.site import HOME, MOVES, VIEW_LINES, Page, Question, company, opening_state
from spicegym.envs.tools.world import World, as_text, submit
from spicegym.errors import InputError
from spicegym.tasks.splits import run_format

_POLICY = "Answer from the site of Larkfield Goods. The browser starts on its home page."


class WebEnv(ToolEnv):
    """Browse a site five lines at a time, and submit one answer. The score is 1 or 0.

    Args:
        level: 1 (the default) reads one page, 2 follows a link from it, and 3 adds up numbers from two pages.
    """

    has_unseen_split = True

    def __init__(self, *, level: int | None = None, max_turns: int = 25, **base: Any) -> None:
        if level is not None and base.get("tasks") is not None and run_format.get() > 1:
            raise InputError("level chooses among generated questions. Leave it out with tasks=.")
        self.level = check_whole("level", 1 if level is None else level, least=1, most=3)
        super().__init__(max_turns=max_turns, **base)

    def world_arguments(self) -> dict[str, Any]:
        return {"level": None}

    def lead(self, task: ToolTask) -> Lead | None:
        if not isinstance(task, Question):
            return None
        topic = task.topic
        return Lead(f"Ask about {topic}.", lambda new, _: topic.casefold() in new.instruction.casefold())

    def describe(self, task: ToolTask, reference: Reference) -> Description:
        return _findings(reference, unseen.pages() if self.split == "unseen" else company().pages)

    def _make_world(self) -> World:
        return unseen.world() if self.split == "unseen" else _world()

    def _bundled_tasks(self) -> Sequence[ToolTask]:
        return generated(unseen.questions if self.split == "unseen" else _questions, self.split, self.level)


@functools.cache
def _world() -> World:
    # The tools replace the history and never alter it, so a shallow copy is enough.
    return World([*MOVES, calculate, submit], opening_state(company().pages), _POLICY, copy_state=dict)


def _questions(level: int) -> list[ToolTask]:
    ask = {1: _look_up, 2: _follow_a_link, 3: _add_up}[level]
    return [task for page in [*company().people, *company().products] for task in ask(page)]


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
    if "Price" not in page.facts:
        return
    rng = Random(page.title)
    for label in ("Price", "Weight in grams") * 3:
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


def _findings(reference: Reference, site: Sequence[Page]) -> Description:
    """The facts on the pages visited that went into the answer, or else the last of those pages."""
    pages = {page.url: page for page in site}
    urls = (str(record.result).partition(",")[0] for record in reference.calls)
    trail = [pages[url] for url in urls if url in pages]
    sums = [record.arguments["expression"] for record in reference.calls if record.name == "calculate"]
    used = tokens(" ".join([*sums, as_text(reference.answer)]))
    found = {
        page: (label.lower(), _described(trail[: trail.index(page) + 1]))
        for page in trail
        for label, value in [*page.facts.items(), *((label, to.title) for label, to in page.links.items())]
        if holds(used, str(value)) and (label in page.facts or page.links[label].parent is not page)
    }
    if not found:
        name, labels = (_described(trail), trail[-1].facts) if trail else ("some figures", {})
        reading = f"find out the {', '.join(labels).lower() or 'contents'} of {name}"
        return Description([[f"answer a question about {name}", reading]], is_whole=False)
    if sums:
        return Description([[f"calculate with the {label} of {name}"] for label, name in found.values()])
    label, name = list(found.values())[-1]
    return Description(
        [[f"find out the {label} of {name}", f"say what the {label} of {name} is"]], is_detailed=True
    )


def _described(trail: Sequence[Page]) -> str:
    """A page that was reached by a link such as "Mentor" is named by that link."""
    *earlier, page = trail
    earlier = [each for each in earlier if each is not page]
    if earlier and earlier[-1] is not page.parent:
        for label, target in earlier[-1].links.items():
            if target is page:
                return f"the {label.lower()} of {_described(earlier)}"
    return page.title
