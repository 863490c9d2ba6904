"""The scripted attempts that runs of format 1 go on with: the expert's, and spoiled copies of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from random import Random

from spicegym.envs.composed.attempts import Attempt, Problem
from spicegym.envs.composed.inner import Inner
from spicegym.envs.composed.pools import Pool
from spicegym.envs.composed.scripted import play
from spicegym.errors import InputError
from spicegym.seeds import derive_seed

_TRIES_FOR_EACH = 4


def spoiled_pair(inner: Inner, number: int) -> Problem:
    place = inner.place(number, derive_seed("pair", number) >> 32)
    return _spoiled_problem(inner, *place, Random(derive_seed("spoil", number)), wrong=1)


def spoiled_pool(inner: Inner, task: int, seed: int, size: int, easy_per_hard: float | None) -> Pool:
    dice = Random(derive_seed("pool", task))
    is_hard = dice.random() * (1 + (1 if easy_per_hard is None else easy_per_hard)) < 1
    problem = _spoiled_problem(inner, *inner.place(task, seed), dice, wrong=3)
    right, *wrong = problem.attempts
    common, rare = (wrong[0], [right, *wrong[1:]]) if is_hard else (right, wrong)
    count = dice.randint((size + 1 + (not is_hard)) // 2, max(size - 1, 2)) if size > 2 else size - is_hard
    others = [rare[0], *dice.choices(rare, k=size)][: size - count]
    return Pool(replace(problem, attempts=(*[common] * count, *others)))


def _spoiled_problem(inner: Inner, task: int | None, seed: int, dice: Random, wrong: int) -> Problem:
    """The expert's attempt comes first, then from one to `wrong` different failures."""
    prompt, expert = inner.start(task, seed), play(inner, None)
    *lead, last = expert.exchange[::2]

    def failures(endings: Sequence[str]) -> Iterator[Attempt]:
        for ending in dict.fromkeys(endings):
            inner.start(task, seed)
            attempt = play(inner, [*lead, ending])
            if attempt.reward < expert.reward and not attempt.success:
                yield attempt

    spoiled = [_spoiled(last, prompt, dice) for _ in range(wrong * _TRIES_FOR_EACH)]
    if not (found := list(islice(failures(spoiled), wrong)) or list(failures(["I do not know."]))):
        raise InputError(f"No change to the expert's reply scores lower in {inner.name}. Pass episodes=RUN.")
    return Problem(task, seed, prompt, (expert, *found))


def _spoiled(action: str, prompt: str, dice: Random) -> str:
    """One digit changed, or else one word, so that length and style do not give it away."""
    if digits := list(re.finditer(r"[0-9]", action)):
        old = dice.choice(digits)
        leads = re.match(r"\D\d\d", f" {action}"[old.start() :])
        new = dice.choice([digit for digit in "0123456789"[bool(leads) :] if digit != old[0]])
    elif words := list(re.finditer(r"(?<![\\\w])[^\W\d]+(?![\w(])", action)):
        old = dice.choice(words)
        others = sorted(set(re.findall(r"[^\W\d]+", prompt)) - {old[0]}) or ["x"]
        dice.shuffle(others)
        new = min(
            others, key=lambda word: (word[0].isupper() != old[0][0].isupper(), abs(len(word) - len(old[0])))
        )
    else:
        return ""
    return action[: old.start()] + new + action[old.end() :]
