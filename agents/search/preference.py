"""Research Preference Models (arXiv:2608.13940): a frozen model picks the candidate that deserves a run."""

import difflib
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from spicegym.intervals import Estimate, rate_of

_MAX_DIFF, _MAX_PILOT_LOG = 6000, 600
_QUESTION = """\
Two changes to a training script are proposed, and only one can be run. The aim is to reach the target \
validation loss in the least time. A crash or a missed target is worth nothing.
{history}
Candidate A:
{a}

Candidate B:
{b}

Which is more promising? End your reply with the line "Verdict: A" or "Verdict: B"."""
_REMINDER = 'Reply with only "Verdict: A" or "Verdict: B".'
_HARMLESS_AND_FATAL = (
    ("print('done')", "print('done'"),
    ("import math", "import module_that_does_not_exist"),
    ("share = 1 / 2", "share = 1 / 0"),
    ("assert True", "assert False"),
    ("last = [1, 2, 3][2]", "last = [1, 2, 3][7]"),
    ("count = int('12')", "count = int('twelve')"),
    ("pass", "raise RuntimeError('stop')"),
    ("size = len('abc')", "size = len(None)"),
)
_VERDICT = re.compile(r"(?:(?:final )?(?:verdict|answer)\W{1,6})?(?:candidate )?([AB])", re.IGNORECASE)


@dataclass(frozen=True)
class Candidate:
    script: str
    pilot: str | None = None
    """The log of its short run, if it had one."""


@dataclass(frozen=True)
class Choice:
    winner: int
    coin_flips: int
    """Comparisons whose verdict could not be read."""


Ask = Callable[..., str]
"""The judge's reply to a conversation, whose turns are the arguments."""


def knockout(
    ask: Ask,
    parent: str,
    candidates: Sequence[Candidate],
    random: np.random.Generator,
    history: str = "",
) -> Choice:
    """Compare in pairs until one is left. Each round is shuffled, and an odd one out goes through.

    The model sees each change to the code, and never the reply in which its author praised it.
    """
    left, coin_flips = list(range(len(candidates))), 0
    while len(left) > 1:
        drawn = random.permutation(left).tolist()
        left = drawn[-1:] if len(drawn) % 2 else []
        for pair in zip(drawn[::2], drawn[1::2], strict=False):
            verdict = verdict_on(ask, parent, candidates[pair[0]], candidates[pair[1]], history)
            if verdict is None:
                verdict, coin_flips = int(random.integers(2)), coin_flips + 1
            left.append(pair[verdict])
    return Choice(left[0], coin_flips)


def verdict_on(ask: Ask, parent: str, a: Candidate, b: Candidate, history: str = "") -> int | None:
    """A judge that reasons and gives no verdict, perhaps for lack of room, is asked once more."""
    earlier = f"\nResults so far:\n{history}\n" if history else ""
    question = _QUESTION.format(history=earlier, a=_describe(parent, a), b=_describe(parent, b))
    verdict = read_verdict(reply := ask(question))
    return read_verdict(ask(question, reply, _REMINDER)) if verdict is None and reply else verdict


def accuracy(ask: Ask, parent: str, pairs: Sequence[tuple[Candidate, Candidate]]) -> Estimate:
    """How often the first of a pair is preferred, in either order. No verdict counts half, as a coin does."""
    marks = []
    for better, worse in pairs:
        for place, shown in enumerate([(better, worse), (worse, better)]):
            verdict = verdict_on(ask, parent, *shown)
            marks.append(0.5 if verdict is None else float(verdict == place))
    return rate_of(marks)


def known_pairs(script: str) -> list[tuple[Candidate, Candidate]]:
    """A change that runs, and one that crashes. They cost no run, and tell nothing of the next record."""
    return [(Candidate(f"{script}\n{a}\n"), Candidate(f"{script}\n{b}\n")) for a, b in _HARMLESS_AND_FATAL]


def read_verdict(reply: str) -> int | None:
    """0 for A and 1 for B. Only the last line counts, and only if it is nothing but a verdict."""
    last = reply.strip().rpartition("\n")[2]
    found = _VERDICT.fullmatch(last.strip(" *#`\"'."))
    return "AB".index(found[1].upper()) if found else None


@functools.lru_cache(maxsize=256)
def changes(before: str, after: str) -> str:
    """The lines removed and added."""
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="", n=0))[2:]
    return "\n".join(line for line in lines if not line.startswith("@@"))[:_MAX_DIFF] or "(no change)"


def _describe(parent: str, candidate: Candidate) -> str:
    change = changes(parent, candidate.script)
    if candidate.pilot is None:
        return change
    return (
        f"{change}\nThe end of its log, in a trial that was cut short:\n{candidate.pilot[-_MAX_PILOT_LOG:]}"
    )
