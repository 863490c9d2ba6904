"""ToolUse-Calc-v0: the environment, and what its tools do in words."""

import functools
from collections.abc import Sequence
from typing import Any

from spicegym.arguments import check_whole
from spicegym.envs.tools.calc import tasks, tools, unseen
from spicegym.envs.tools.descriptions import Description, Step, is_among
from spicegym.envs.tools.env import ToolEnv
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask, generated
from spicegym.envs.tools.world import World, as_text, submit

_TOOLS = {1: tools.BASIC, 2: tools.CHAINED, 3: tools.ALL}
_MOST_STEPS_FOLLOWED = 2
"""An entailment model loses the thread of more."""
_WORDINGS = {
    "convert": (
        "convert {price} at a rate of {rate}",
        "find what {price} is worth in another currency at an exchange rate of {rate}",
    ),
    "tariff": (
        "find the tariff on {price} at {percent}%",
        "work out {percent} percent of {price}, as the duty or tax that is owed",
    ),
    "total": ("add a fee of {fee} to {price}", "find the total cost of {price} plus a charge of {fee}"),
    "calculate": ("calculate {expression}", "work out an amount"),
    "reverse": ("reverse {text}", "spell {text} backwards"),
    "decode": (
        "decode {text} with a shift of {shift}",
        "decrypt {text}",
        "find the original text of {text}, a Caesar cipher, by moving each letter back {shift} places",
    ),
    "from_hex": ("decode text from hexadecimal", "read a message that is written in hexadecimal"),
    "length": ("count the characters of a text", "find the length of a message"),
    "count_bases": ("count bases in {dna}", "find how many bases of a kind a DNA strand has"),
    "reverse_complement": ("find the strand opposite to {dna}", "take the reverse complement of DNA"),
    "transcribe": ("find the mRNA of a strand", "work out what a DNA strand codes for"),
    "translate": ("find the protein that a strand gives", "translate RNA into amino acids"),
    "find_flights": ("fly from {origin} to {destination}", "look up flights to {destination}"),
    "find_hotels": ("stay in a hotel in {city}", "look up hotels"),
    "budget": ("find the cost of a flight and {nights} nights", "work out what a trip costs"),
}
_IN_BRIEF = {
    "convert": "work with a rate",
    "tariff": "work with a tariff",
    "total": "find a cost",
    "reverse": "work with reversed text",
    "decode": "work with a Caesar shift",
    "from_hex": "work with hexadecimal",
}


class CalcEnv(ToolEnv):
    """Work out a value with tools, and submit it once. The score is 1 or 0.

    Args:
        level: 1 takes one or two calls among 5 tools, 2 a chain among 12, and 3 choosing among 15.
    """

    has_unseen_split = True

    def __init__(self, *, level: int = 1, max_turns: int = 15, **base: Any) -> None:
        self.level = check_whole("level", level, least=min(_TOOLS), most=max(_TOOLS))
        super().__init__(max_turns=max_turns, **base)

    def describe(self, task: ToolTask, reference: Reference) -> Description:
        """Every call counts. An argument that an earlier call gave is "the result"."""
        if self.split == "unseen":
            return super().describe(task, reference)
        steps: list[Step] = []
        results: list[object] = []
        by_tool: dict[str, Step] = {}
        repeats = False
        for record in reference.calls:
            if record.name in _WORDINGS and record.result not in results[-1:]:
                shown = {name: _shown(value, results) for name, value in record.arguments.items()}
                step = [wording.format(**shown) for wording in _WORDINGS[record.name]]
                # No model tells once from twice, so that counts as code's work.
                repeats |= step in steps[-1:]
                if step not in steps:
                    steps.append(step)
                by_tool.setdefault(record.name, step)
                results.append(record.result)
        is_whole = not repeats and any(is_among(reference.answer, result) for result in results)
        if len(steps) <= _MOST_STEPS_FOLLOWED:
            return Description(steps, is_whole, is_detailed=is_whole)
        return Description(
            [[_IN_BRIEF[name]] if name in _IN_BRIEF else step for name, step in by_tool.items()], is_whole
        )

    def _make_world(self) -> World:
        return unseen.world(self.level) if self.split == "unseen" else _world(self.level)

    def _bundled_tasks(self) -> Sequence[ToolTask]:
        return generated((unseen if self.split == "unseen" else tasks).generate, self.split, self.level)


@functools.cache
def _world(level: int) -> World:
    # No tool writes to the tables, so episodes can share them.
    return World([*_TOOLS[level], submit], tasks.tables(), copy_state=dict)


def _shown(value: object, results: list[object]) -> str:
    if value in results:
        return "the result"
    return repr(value) if isinstance(value, str) else as_text(value).removesuffix(".0")
