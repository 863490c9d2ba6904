"""Attempts that need no model: the expert's, and its solutions of other tasks as the wrong ones.

A spoiled copy of the right reply shows what it is a copy of, and often looks unlike any right reply. So
tasks are put in groups with similar solutions, and each task of a group is given all of them. Every candidate
is then right on one of the tasks that show it, and the candidates alone cannot tell on which.

Runs of format 1 began with spoiled copies, and go on with them: see `spoiled_pair` and `spoiled_pool`.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from random import Random

from spicegym.envs.composed.attempts import Attempt, Problem
from spicegym.envs.composed.inner import Inner
from spicegym.envs.composed.pools import Pool
from spicegym.errors import InputError
from spicegym.seeds import derive_seed, short_seed

Solution = tuple[str, ...]
"""The expert's actions."""

_BATCH, _BATCH_IF_PLAYED = 120, 12
"""Tasks that are grouped together. A solution of several turns is known only by playing it."""
_BATCHES_KEPT = 32
_MOST_TRIED = 8
_NUMBER = re.compile(r"-?\d+")
_LETTER = re.compile(r"(?<![A-Za-z\\'’])[b-z](?![A-Za-z])")


class ScriptedAttempts:
    def __init__(self, inner: Inner, answers: int) -> None:
        self._inner, self._answers = inner, answers
        self._groups = functools.lru_cache(_BATCHES_KEPT)(self._grouped)

    def problem(self, number: int) -> Problem:
        """The expert's attempt comes first, then up to `answers` - 1 different failures."""
        batch = _BATCH if self._is_one_turn else _BATCH_IF_PLAYED
        groups = self._groups(range(first := number - number % batch, first + batch))
        place = next(place for place, group in enumerate(groups) if number in group)
        # Its own group is first. One that is short, or has two right solutions, borrows from the nearest.
        nearest = (groups[other] for other in sorted(range(len(groups)), key=lambda n: abs(n - place)))
        own = groups[place][number]
        letter = next(filter(None, map(_unknown, [own, *groups[place].values()])), None)
        rivals = dict.fromkeys(_relettered(rival, letter) for group in nearest for rival in group.values())
        rivals.pop(own)
        prompt, expert = self._start(number), _play(self._inner, None)
        problem = Problem(*self._place(number), prompt, (expert,))
        return _with_failures(self._inner, problem, islice(rivals, _MOST_TRIED), self._answers - 1, own[:-1])

    @functools.cached_property
    def _is_one_turn(self) -> bool:
        self._start(0)
        return len(_play(self._inner, None).exchange) == 1

    def _grouped(self, numbers: range) -> list[dict[int, Solution]]:
        solutions = {number: self._solution(number) for number in numbers[: self._left_from(numbers.start)]}
        keys = {number: _likeness(solution) for number, solution in solutions.items()}
        groups: list[dict[int, Solution]] = []
        for number in sorted(solutions, key=keys.__getitem__):
            unfilled = (group for group in groups if len(group) < self._answers)
            group = next((g for g in unfilled if all(keys[other] != keys[number] for other in g)), None)
            if group is None:
                groups.append(group := {})
            group[number] = solutions[number]
        return groups

    def _left_from(self, number: int) -> int | None:
        return self._inner.num_tasks and self._inner.num_tasks - number

    def _solution(self, number: int) -> Solution:
        self._start(number)
        return (self._inner.expert_action(),) if self._is_one_turn else _play(self._inner, None).exchange[::2]

    def _place(self, number: int) -> tuple[int | None, int]:
        return self._inner.place(number, short_seed("pair", number))

    def _start(self, number: int) -> str:
        return self._inner.start(*self._place(number))


def _play(inner: Inner, actions: Sequence[str] | None) -> Attempt:
    """The expert, if there are no `actions`."""
    outcome = None
    for action in iter(inner.expert_action, None) if actions is None else actions:
        outcome = inner.step(action)
        if outcome.done or outcome.truncated:
            break
    assert outcome is not None
    return Attempt(tuple(inner.exchange), outcome.score, bool(outcome.success))


def _with_failures(
    inner: Inner, problem: Problem, solutions: Iterable[Solution], count: int, lead: Sequence[str]
) -> Problem:
    """Add the first `count` solutions that score lower than the expert, or else giving up after `lead`."""
    (expert,) = problem.attempts

    def failures(tried: Iterable[Solution]) -> Iterator[Attempt]:
        for solution in tried:
            inner.start(problem.task, problem.seed)
            if (attempt := _play(inner, solution)).reward < expert.reward and not attempt.success:
                yield attempt

    if not (found := list(islice(failures(solutions), count)) or list(failures([(*lead, "I do not know.")]))):
        raise InputError(f"No other reply scores lower in {inner.name}. Pass episodes=RUN.")
    return replace(problem, attempts=(expert, *found))


def _likeness(solution: Solution) -> tuple[str, list[tuple[int, str]]]:
    """Sorts solutions of one form together, and those by their numbers."""
    text = "\n".join(solution)
    form = _NUMBER.sub("0", _LETTER.sub("x", text) if _unknown(solution) else text)
    return form, [(len(number), number) for number in _NUMBER.findall(text)]


def _unknown(solution: Solution) -> str | None:
    """The letter of a formula that has one."""
    letters = set(_LETTER.findall(text := "\n".join(solution)))
    return letters.pop() if len(letters) == 1 and _NUMBER.search(text) else None


def _relettered(rival: Solution, letter: str | None) -> Solution:
    """So that x = 3 is not ruled out by a glance at a problem in y."""
    return tuple(_LETTER.sub(letter, action) for action in rival) if letter and _unknown(rival) else rival


def scripted_pool(problem: Problem, size: int, is_hard: bool, rng: Random) -> Pool:
    """From the expert's attempt and some failures. The counts are drawn first, so they tell nothing."""
    right, *ranked = problem.attempts
    rng.shuffle(ranked)
    ranked.insert(rng.randint(1, len(ranked)) if is_hard else 0, right)
    counts = _counts(size, len(ranked), rng)
    attempts = (attempt for attempt, count in zip(ranked, counts, strict=True) for _ in range(count))
    return Pool(replace(problem, attempts=tuple(attempts)))


def _counts(size: int, answers: int, rng: Random) -> list[int]:
    """The first is the largest. Each answer is there if the pool has room."""
    present = min(answers, size - 1)
    while True:
        cuts = [0, *sorted(rng.sample(range(1, size), present - 1)), size]
        counts = sorted((end - start for start, end in itertools.pairwise(cuts)), reverse=True)
        if counts.count(counts[0]) == 1:
            return counts + [0] * (answers - present)


_TRIES_FOR_EACH = 4


def spoiled_pair(inner: Inner, number: int) -> Problem:
    place = inner.place(number, short_seed("pair", number))
    return _spoiled_problem(inner, *place, Random(derive_seed("spoil", number)), wrong=1)


def spoiled_pool(inner: Inner, task: int, seed: int, size: int, easy_per_hard: float | None) -> Pool:
    rng = Random(derive_seed("pool", task))
    is_hard = rng.random() * (1 + (1 if easy_per_hard is None else easy_per_hard)) < 1
    problem = _spoiled_problem(inner, *inner.place(task, seed), rng, wrong=3)
    right, *wrong = problem.attempts
    common, rare = (wrong[0], [right, *wrong[1:]]) if is_hard else (right, wrong)
    if size > 2:
        count = rng.randint((size + 1) // 2 if is_hard else size // 2 + 1, size - 1)
    else:
        count = 1 if is_hard else 2
    others = [rare[0], *rng.choices(rare, k=size)][: size - count]
    return Pool(replace(problem, attempts=(*[common] * count, *others)))


def _spoiled_problem(inner: Inner, task: int | None, seed: int, rng: Random, wrong: int) -> Problem:
    """The expert's attempt comes first, then from one to `wrong` different failures."""
    prompt, expert = inner.start(task, seed), _play(inner, None)
    *lead, last = expert.exchange[::2]
    spoiled = dict.fromkeys((*lead, _spoiled(last, prompt, rng)) for _ in range(wrong * _TRIES_FOR_EACH))
    return _with_failures(inner, Problem(task, seed, prompt, (expert,)), spoiled, wrong, lead)


def _spoiled(action: str, prompt: str, rng: Random) -> str:
    """One digit changed, or else one word, so that length and style do not give it away."""
    if digits := list(re.finditer(r"[0-9]", action)):
        old = rng.choice(digits)
        leads = re.match(r"\D\d\d", f" {action}"[old.start() :])
        new = rng.choice([digit for digit in ("123456789" if leads else "0123456789") if digit != old[0]])
    elif words := list(re.finditer(r"(?<![\\\w])[^\W\d]+(?![\w(])", action)):
        old = rng.choice(words)
        others = sorted(set(re.findall(r"[^\W\d]+", prompt)) - {old[0]}) or ["x"]
        rng.shuffle(others)
        new = min(
            others, key=lambda word: (word[0].isupper() != old[0][0].isupper(), abs(len(word) - len(old[0])))
        )
    else:
        return ""
    return action[: old.start()] + new + action[old.end() :]
