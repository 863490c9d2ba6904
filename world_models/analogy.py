"""The default experience model. It learns pages and rewards from the buffer by counting, with no weights."""

import heapq
import itertools
import re
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import median_low

from spicegym.envs.actions import REFUSAL, refusing
from spicegym.world_models.buffer import ReplayBuffer
from spicegym.world_models.experience import ExperienceModel
from spicegym.world_models.transitions import Result, Situation, Transition, words

_WORD = re.compile(r"\w+")
_WORD_IN_PLACE = re.compile(r"([^\w\s]?)(\w+)(?=(\S?))")
_PLANNED_STEPS = 400

Showing = tuple[frozenset[tuple[str, str]], ...]
"""For each word that a task asks for, the marks around it on a page. `[red]` is offered, and `red` chosen."""


class AnalogyExperience(ExperienceModel):
    """A page is the recorded one, or else a like step's with this step's words in it.

    A step earns what its action earned on pages that showed as much of their own task.
    """

    async def predict(self, situation: Situation) -> Result:
        return self._foresee(situation)

    def plan(self, start: Situation, actions_in: Callable[[Situation], Sequence[str]]) -> str | None:
        """The first action of a way to a foreseen success. Pages that show more of the task go first."""
        patterns, order = patterns_of(self.buffer), itertools.count()
        waiting, seen, tried = [(0, next(order), start)], {start.page}, 0
        while waiting and tried < _PLANNED_STEPS:
            here = heapq.heappop(waiting)[-1]
            for action in actions_in(here):
                result, tried = self._foresee(here._replace(action=action)), tried + 1
                there = here._replace(history=(*here.history, (action, result.observation)))
                if result.success:
                    return there.history[len(start.history)][0]
                if not result.done and there.page not in seen:
                    seen.add(there.page)
                    shown = sum(map(bool, patterns.showing(there)))
                    heapq.heappush(waiting, (len(there.history) - shown, next(order), there))
        return None

    def _foresee(self, situation: Situation) -> Result:
        patterns = patterns_of(self.buffer)
        if same := patterns.recorded.get(situation):
            return same
        page, like = self._next_page(situation, patterns)
        showing = patterns.showing(situation)
        # A page with nothing of its task on it is no sign that another task's reward is due.
        if any(showing) and (outcomes := patterns.outcomes.get((situation.action, showing))):
            return Result(page, *median_low(outcomes))
        return Result(page, min(like.reward, 0.0), like.done)

    def _next_page(self, now: Situation, patterns: "Patterns") -> tuple[str, Result]:
        """And the recorded result that it was made from."""
        page, cue = _unrefused(now.page), patterns.cue(now.action)
        known = patterns.results.get((page, now.action), {})
        if len(known) == 1:
            return next(iter(known.items()))
        if cue:
            return patterns.cued[cue].observation, patterns.cued[cue]

        def is_like(step: Transition) -> bool:
            action = step.situation.action
            has_verb = words(action)[:1] == words(now.action)[:1]
            return has_verb and not _was_refused(step) and not patterns.cue(action)

        if not (found := self.buffer.search(now, 1, where=is_like)):
            (nearest,) = self.buffer.search(now, 1)
            return nearest.result.observation if nearest.result.done else page, nearest.result
        then, result = found[0].situation, found[0].result
        if not (now.history and then.history):
            return result.observation, result
        if result.observation in _earlier_pages(then):  # It went back, to a page with these buttons.
            ending = result.observation.rpartition("\n")[2]
            for earlier in _earlier_pages(now):
                if earlier.rpartition("\n")[2] == ending:
                    return earlier, result
        return _reworded(result.observation, then, now), result


class Patterns:
    """What the real steps of a buffer have in common."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        steps = [step for step in buffer if not step.dreamed]
        self.size = len(steps)
        self.recorded = {step.situation: step.result for step in steps}
        self.results = defaultdict[tuple[str, str], dict[str, Result]](dict)
        """By page and action, and then by the page that followed."""
        taken = [step for step in steps if not _was_refused(step)]
        for step in taken:
            now, result = step.situation, step.result
            self.results[_unrefused(now.page), now.action].setdefault(result.observation, result)
        self.cued = _cues(taken)
        self._cues_to = Counter(result.observation for result in self.cued.values())
        self._wording = _mere_wording(buffer, [step.situation for step in steps if step.result.success])
        self.outcomes = defaultdict[tuple[str, Showing], list[tuple[float, bool, bool]]](list)
        rewarded = {step.situation.action for step in steps if step.result.reward > 0 or step.result.success}
        for step in taken:
            if step.situation.action in rewarded:
                self.outcomes[step.situation.action, self.showing(step.situation)].append(step.result[1:])

    def cue(self, action: str) -> str | None:
        """A page that many words lead to, such as "No results", is what is left when no word tells."""
        cues = [word for word in words(action) if word in self.cued]
        return min(cues, key=lambda word: self._cues_to[self.cued[word].observation], default=None)

    def asked_for(self, task: str) -> list[str]:
        """A task's words, but for those that are only its wording."""
        return [word for word in dict.fromkeys(words(task)) if word not in self._wording]

    def showing(self, situation: Situation) -> Showing:
        marks = defaultdict[str, set[tuple[str, str]]](set)
        if situation.history and (page := _unrefused(situation.page)) != situation.task:
            for before, word, after in _WORD_IN_PLACE.findall(page.casefold()):
                marks[word].add((before, after))
        return tuple(frozenset(marks[word]) for word in self.asked_for(situation.task))


_learned = weakref.WeakKeyDictionary[ReplayBuffer, Patterns]()


def patterns_of(buffer: ReplayBuffer) -> Patterns:
    """All copies of an environment share them, until the buffer gains a real step."""
    patterns = _learned.get(buffer)
    if patterns is None or patterns.size != buffer.real_steps:
        patterns = _learned[buffer] = Patterns(buffer)
    return patterns


def _cues(steps: Sequence[Transition]) -> dict[str, Result]:
    """Words of actions that always led to one page. Of several in an action, the commonest has the credit."""
    results = defaultdict[str, list[Result]](list)
    for step in steps:
        for word in words(step.situation.action):
            results[word].append(step.result)
    sure = {word for word, led in results.items() if len({result.observation for result in led}) == 1}
    rivals = ([word for word in words(step.situation.action) if word in sure] for step in steps)
    credited = (max(each, key=lambda word: len(results[word])) for each in rivals if each)
    return {word: results[word][0] for word in credited}


def _mere_wording(buffer: ReplayBuffer, successes: Sequence[Situation]) -> set[str]:
    """The words that all tasks have, and those that pages mostly lacked at a success."""
    balance = Counter[str]()
    for now in successes:
        shown = set(words(now.page))
        balance.update({word: 1 if word in shown else -1 for word in words(now.task)})
    in_all = set.intersection(*(set(words(task)) for task in buffer.regularities.tasks or [""]))
    shared = in_all if len(buffer.regularities.tasks) > 1 else set()
    return shared | {word for word, count in balance.items() if count < 0}


def _reworded(text: str, then: Situation, now: Situation) -> str:
    """`text`, which followed `then`, with each line and word that `now` has in the place of one of `then`."""
    lines = dict(zip(*(_unrefused(each.page).split("\n") for each in (then, now)), strict=False))
    swaps: dict[str, str] = {}
    for old, new in [(then.action, now.action), (_line_acted_on(then), _line_acted_on(now)), *lines.items()]:
        if _WORD.split(old) == _WORD.split(new):
            swaps = dict(zip(_WORD.findall(old), _WORD.findall(new), strict=True)) | swaps
    return "\n".join(
        lines.get(line) or _WORD.sub(lambda word: swaps.get(word[0], word[0]), line)
        for line in text.split("\n")
    )


def _line_acted_on(situation: Situation) -> str:
    named = set(words(situation.action))
    return max(situation.page.split("\n"), key=lambda line: len(named.intersection(words(line))))


def _earlier_pages(situation: Situation) -> list[str]:
    """The latest first, and never the present one."""
    pages = dict.fromkeys(_unrefused(page) for _, page in reversed(situation.history))
    return list(pages)[1:]


def _unrefused(page: str) -> str:
    while page.startswith(REFUSAL):
        page = page.removeprefix(REFUSAL).removeprefix("\n")
    return page


def _was_refused(step: Transition) -> bool:
    return step.result.observation == refusing(_unrefused(step.situation.page))
