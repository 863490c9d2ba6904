"""The experience model that is a language model, prompted or trained."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from spicegym.concurrency import shared_call
from spicegym.disk import atomic_write, explaining_write_failure
from spicegym.episode import Episode, Turn
from spicegym.errors import ContextOverflowError, InfrastructureError, InputError
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.model import Request, Sampling, in_turns
from spicegym.seeds import derive_seed
from spicegym.settings import Settings
from spicegym.tasks.reader import Source
from spicegym.world_models import wording
from spicegym.world_models.buffer import ReplayBuffer
from spicegym.world_models.experience import ExperienceModel, MalformedPredictionError
from spicegym.world_models.reasoning import rule_trace
from spicegym.world_models.transitions import EXAMPLE_ROLE, Result, Situation, Transition

SETTINGS_FILE, _FORMAT = "experience.json", 1
_RETRY_TEMPERATURE = 0.7
_CANDIDATES_AN_EXAMPLE = 16
_REMEMBERED = 100_000
_TOO_LONG = Result("Your actions are too long.", 0.0, True, False)


class ExperienceSettings(Settings):
    examples: int = Field(3, ge=0)
    """How many similar recorded steps it is shown."""
    compact: bool = False
    """Leave out the instructions, and abridge lines that the page or the nearest example already has."""
    hint: bool = False
    """Also show it the task's words that the page lacks."""
    dreamed_examples: bool = False
    """Dreamed steps in the buffer may be among the examples."""
    max_new_tokens: int = Field(1024, ge=1)
    """The limit on each prediction."""
    retries: int = Field(2, ge=0)
    """For a malformed prediction. After them the step is an error, with no reward."""


class LanguageExperience(ExperienceModel):
    """Reasons from the episode and similar recorded steps, then writes the result.

    The first try is greedy and retries are seeded by the prompt, so the same actions get the same grade.
    `settings` are `ExperienceSettings`. A model's folder may hold its own, from `save_settings`.
    """

    def __init__(self, model: ModelSource, buffer: ReplayBuffer, **settings: Any) -> None:
        super().__init__(buffer)
        if isinstance(model, str) and model == "expert":
            raise InputError("'expert' is a policy, and cannot be an experience model.")
        self.settings = ExperienceSettings.parse(_saved_settings(model) | settings)
        self.model = load_shared(model)
        self._memory: dict[tuple[tuple[int, int], Situation], Result] = {}

    async def predict(self, situation: Situation) -> Result:
        grounds = self._grounds()
        if (known := self._memory.get((grounds, situation))) is not None:
            return known
        # The members of a group often take the same step at the same time. One answer serves them all.
        key = self.model, self.buffer, self.settings, situation
        result = await shared_call(key, lambda: self._ask(situation))
        if len(self._memory) >= _REMEMBERED:
            self._memory.clear()
        self._memory[grounds, situation] = result
        return result

    def prompt(self, situation: Situation) -> str:
        return self._prompt(situation, self._examples(situation))

    def training_episodes(self, transitions: Iterable[Transition] | None = None) -> list[Episode]:
        """A one-turn episode for the SFT learner from each real transition, by default the buffer's."""
        steps = self.buffer if transitions is None else transitions
        return [self._sft_example(step) for step in steps if not step.dreamed]

    def save_settings(self, folder: Source) -> None:
        """Put them beside a trained model, which is then prompted as it was trained wherever it is opened."""
        path = Path(folder).expanduser() / SETTINGS_FILE
        with explaining_write_failure(path), atomic_write(path) as draft:
            draft.write_text(json.dumps({"format": _FORMAT, **self.settings.model_dump()}, indent=2) + "\n")

    def _grounds(self) -> tuple[int, int]:
        """It changes whenever a prediction might."""
        evidence = self.buffer.additions if self.settings.dreamed_examples else self.buffer.real_steps
        return getattr(self.model, "version", 0), evidence

    def _sft_example(self, step: Transition) -> Episode:
        situation, result, examples = step.situation, step.result, self._examples(step.situation, step)
        if self.settings.compact:
            result = result._replace(
                observation=wording.abridged(result.observation, *_sources(situation, examples))
            )
        reply = wording.reply_text(step.reasoning or rule_trace(step, self.buffer.regularities.gist), result)
        turns = [Turn(self._prompt(situation, examples), reply, 0.0)]
        return Episode(role=EXAMPLE_ROLE, turns=turns, sampling=self._sampling(0), split=step.split)

    def _read(self, reply: str, situation: Situation, examples: Sequence[Transition]) -> Result | None:
        result = wording.read_reply(reply)
        if result is None or not self.settings.compact:
            return result
        return result._replace(
            observation=wording.unabridged(result.observation, *_sources(situation, examples))
        )

    def _prompt(self, situation: Situation, examples: Sequence[Transition]) -> str:
        gist = self.buffer.regularities.gist
        write = wording.compact_prompt if self.settings.compact else wording.full_prompt
        return write(situation, examples, gist, wording.hint(situation, gist) if self.settings.hint else "")

    def _examples(self, situation: Situation, answer: Transition | None = None) -> list[Transition]:
        """The nearest comes last. An SFT example sees neither its episode nor, if others exist, its task."""
        count, has_other_tasks = self.settings.examples, len(self.buffer.regularities.tasks) > 1

        def is_fair(found: Transition) -> bool:
            same_task = has_other_tasks and found.situation.task == situation.task
            return answer is None or not (found.episode == answer.episode or same_task)

        dreamed = self.settings.dreamed_examples and answer is None
        distinct: dict[object, Transition] = {}
        for found in self.buffer.search(
            situation, count * _CANDIDATES_AN_EXAMPLE, dreamed=dreamed, where=is_fair
        ):
            distinct.setdefault((found.situation.action, found.result), found)
        return list(distinct.values())[:count][::-1]

    def _sampling(self, attempt: int) -> Sampling:
        return replace(
            self.model.sampling.at(_RETRY_TEMPERATURE if attempt else 0.0),
            max_new_tokens=self.settings.max_new_tokens,
            stop=(),
        )

    async def _ask(self, situation: Situation) -> Result:
        examples = self._examples(situation)
        prompt = self._prompt(situation, examples)
        largest = max(1.0, self.buffer.regularities.largest_reward) * (1 + 1e-5)
        for attempt in range(self.settings.retries + 1):
            request = Request(in_turns(prompt), self._sampling(attempt), derive_seed(prompt, attempt))
            try:
                reply = await self.model.reply(request)
            except ContextOverflowError as error:
                if 2 * wording.length_of_actions(situation) > len(prompt):
                    return _TOO_LONG  # The policy caused it, so it is scored.
                raise InfrastructureError(
                    f"The experience model's prompt is too long; try fewer examples or compact=True. {error}"
                ) from error
            result = self._read(reply.with_thinking, situation, examples)
            if reply.cut_off:
                flaw = f"was cut off at max_new_tokens={self.settings.max_new_tokens}"
            elif result is None:
                flaw = "lacks its Next or Reward line"
            elif abs(result.reward) > largest:
                flaw = "has a reward beyond any that was recorded"
            else:
                return result
        raise MalformedPredictionError(
            f"The experience model gave no usable prediction in {attempt + 1} tries. "
            f"The last {flaw}: {reply.with_thinking[-120:]!r}"
        )


def _sources(situation: Situation, examples: Sequence[Transition]) -> tuple[str, str]:
    """What a compact reply may take lines from: the page, and what followed in the nearest example."""
    return situation.page, examples[-1].result.observation if examples else ""


def _saved_settings(model: ModelSource) -> dict[str, Any]:
    if not isinstance(model, str | os.PathLike):
        return {}
    path = Path(model).expanduser() / SETTINGS_FILE
    if not os.path.isfile(path):  # noqa: PTH113 - a spec may be too long for a path
        return {}
    try:
        saved = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    if not isinstance(saved, dict) or saved.pop("format", None) != _FORMAT:
        raise InputError(f"{path} is not in format {_FORMAT}, which this spicegym reads.")
    return saved
