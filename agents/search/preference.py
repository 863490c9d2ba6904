"""Research Preference Models (arXiv:2608.13940): a frozen model picks the candidate that deserves a run."""

import difflib
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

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


def knockout(
    ask: Callable[[str], str],
    parent: str,
    candidates: Sequence[Candidate],
    random: np.random.Generator,
    history: str = "",
) -> Choice:
    """Compare in pairs until one is left. Each round is shuffled, and an odd one out goes through.

    The model sees each change to the code, and never the reply in which its author praised it.
    """
    shown = [_describe(parent, candidate) for candidate in candidates]
    earlier = f"\nResults so far:\n{history}\n" if history else ""
    left, coin_flips = list(range(len(candidates))), 0
    while len(left) > 1:
        drawn = random.permutation(left).tolist()
        left = drawn[-1:] if len(drawn) % 2 else []
        for pair in zip(drawn[::2], drawn[1::2], strict=False):
            verdict = read_verdict(ask(_QUESTION.format(history=earlier, a=shown[pair[0]], b=shown[pair[1]])))
            if verdict is None:
                verdict, coin_flips = int(random.integers(2)), coin_flips + 1
            left.append(pair[verdict])
    return Choice(left[0], coin_flips)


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
