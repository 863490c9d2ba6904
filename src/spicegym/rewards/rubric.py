"""A reward made of weighted criteria, each checked by a function or by a judge model."""

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spicegym.arguments import check_flag
from spicegym.concurrency import Worker, gather, run_sync
from spicegym.errors import InfrastructureError, InputError, SpicegymError
from spicegym.rewards.formulas import weighted_total
from spicegym.rewards.judges.prompts import without_verdicts
from spicegym.rewards.thoughts import without_thinking
from spicegym.seeds import derive_seed

if TYPE_CHECKING:
    from spicegym.llm.specs import ModelSource


@dataclass(frozen=True)
class Criterion:
    """One thing that a reply is scored on, from 0 to 1."""

    name: str
    """Its key in a score's `parts`."""
    check: str | Callable[..., Any]
    """A yes-or-no question for the judge, or a function of `(prompt, reply)`, which may be `async`.

    A function gets `reference=` too if it has that parameter.
    """
    weight: float = 1.0
    """Negative for a penalty."""
    required: bool = False
    """The total is 0 unless this scores 1, or for a penalty 0."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip()):
            raise InputError(f"A criterion's name must be text, not {self.name!r:.60}.")
        if self.name == "success":
            raise InputError("Every step's info has 'success' already. Give the criterion another name.")
        weight: object = self.weight
        if isinstance(weight, bool) or not isinstance(weight, Real) or not math.isfinite(weight):
            raise InputError(f"The weight of {self.name!r} must be a finite number, not {weight!r:.60}.")
        check_flag("required", self.required)
        if not (self.check.strip() if isinstance(self.check, str) else _is_check(self.check)):
            raise InputError(
                f"The check of {self.name!r} must be a question for the judge, or a function of "
                f"(prompt, reply) or (prompt, reply, reference) by that name, not {self.check!r:.60}."
            )


class RubricScore(NamedTuple):
    total: float
    """From 0 to 1."""
    parts: dict[str, float]
    """The score of each criterion that was checked, before its weight."""


class Rubric:
    """Scores a reply by the weighted sum of its criteria, as a share of the most that it could earn.

    `judge` is a model spec, model or function, and answers the criteria that are questions.
    """

    def __init__(self, criteria: Iterable[Criterion], *, judge: "ModelSource | None" = None) -> None:
        self.criteria = _checked(criteria)
        if judge is None and (asked := [c.name for c in self.criteria if isinstance(c.check, str)]):
            raise InputError(f"The criterion {asked[0]!r} is a question. Name a model for it with judge=.")
        # Imported here, since each of the maths grader's processes loads this package and needs no model.
        from spicegym.rewards.judges.judge import Judge

        self._judge_source, self._judge = judge, None if judge is None else Judge(judge)
        # A thread keeps slow functions off the event loop. A forked child needs one of its own.
        self._worker = functools.cache(lambda process: Worker())

    def score(self, prompt: str, reply: str, reference: object = None) -> RubricScore:
        """The `total`, from 0 to 1, and as `parts` each checked criterion's score before its weight.

        Thinking is not graded. A function that raises, or a judge with no verdict, raises an error.
        """
        return run_sync(self.ascore(prompt, reply, reference))

    async def ascore(self, prompt: str, reply: str, reference: object = None) -> RubricScore:
        """`score` as a coroutine. Required criteria go first, so a failed one saves calls to the judge."""
        for name, text in (("prompt", prompt), ("reply", reply)):
            if not isinstance(text, str):
                raise InputError(f"A rubric's {name} must be text, not {text!r:.60}.")
        parts: dict[str, float] = {}
        if not (reply := without_thinking(reply)):  # Silence would pass a check such as "is brief".
            return RubricScore(0.0, parts)
        stages = (
            [c for c in self.criteria if c.required and callable(c.check)],
            [c for c in self.criteria if c.required and not callable(c.check)],
            [c for c in self.criteria if not c.required],
        )
        for stage in stages:
            scores = await gather(self._score_one(c, prompt, reply, reference) for c in stage)
            parts |= {c.name: score for c, score in zip(stage, scores, strict=True)}
            if any(c.required and parts[c.name] != _best(c) for c in stage):
                return RubricScore(0.0, parts)
        total = weighted_total([c.weight for c in self.criteria], [parts[c.name] for c in self.criteria])
        return RubricScore(total, parts)

    def __reduce__(self) -> tuple[Any, ...]:
        # Gymnasium deep-copies an environment's arguments, and a thread cannot be copied.
        return functools.partial(Rubric, judge=self._judge_source), (self.criteria,)

    async def _score_one(self, criterion: Criterion, prompt: str, reply: str, reference: object) -> float:
        if not isinstance(criterion.check, str):
            return await self._call(criterion.name, criterion.check, prompt, reply, reference)
        assert self._judge is not None
        given = {"task": prompt} if reference is None else {"task": prompt, "reference": str(reference)}
        verdict = None
        if without_verdicts(reply):
            seed = derive_seed(criterion.check, prompt, reply)
            verdict = await self._judge.yes_or_no(seed, criterion.check, {"reply": reply}, **given)
        # A reply that the judge cannot be shown gets the worse score, or padding would escape a penalty.
        return 1 - _best(criterion) if verdict is None else float(verdict)

    async def _call(
        self, name: str, check: Callable[..., Any], prompt: str, reply: str, reference: object
    ) -> float:
        call = functools.partial(check, prompt, reply)
        if parameter := inspect.signature(check).parameters.get("reference"):
            if reference is not None:
                call = functools.partial(call, reference=reference)
            elif parameter.default is parameter.empty:
                raise InputError(f"The criterion {name!r} needs a reference. Pass one after the reply.")
        try:
            result = await self._worker(os.getpid()).call(call)
            score = await result if inspect.isawaitable(result) else result
        except SpicegymError:
            raise
        except Exception as error:
            raise InfrastructureError(f"The criterion {name!r} raised {error!r}") from error
        if not (isinstance(score, Real | np.bool_) and 0 <= float(score) <= 1):
            raise InputError(
                f"The criterion {name!r} must return True, False or a number from 0 to 1, not {score!r:.60}."
            )
        return float(score)


def _best(criterion: Criterion) -> float:
    return 0.0 if criterion.weight < 0 else 1.0


def _is_check(function: Any) -> bool:
    try:
        signature = inspect.signature(function)
        signature.bind("prompt", "reply", **dict.fromkeys(signature.parameters.keys() & {"reference"}))
    except (TypeError, ValueError):
        return False
    return True


def _checked(given: Iterable[Criterion]) -> tuple[Criterion, ...]:
    criteria = tuple(given) if isinstance(given, Iterable) else ()
    if not criteria or not all(isinstance(each, Criterion) for each in criteria):
        raise InputError(f"A rubric takes a list of one or more Criterion objects, not {given!r:.60}.")
    names = [criterion.name for criterion in criteria]
    if twins := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two criteria are named {twins[0]!r}. Give each its own name.")
    if not any(criterion.weight > 0 for criterion in criteria):
        raise InputError("No criterion has a weight above 0, so every reply would score 0.")
    return criteria
