"""DreamGym-v0: the dreamed environment, and the legal actions of pages that the real one never showed."""

import math
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

from spicegym.env import (
    Cheat,
    Env,
    Outcome,
    TextEnv,
    has_unseen_split,
    legal_actions_of,
    lists_actions,
    source_of,
    split_of,
    task_count,
    task_text,
    text_start,
    turn_limit,
)
from spicegym.envs.actions import bare_action, refusing
from spicegym.episode import refuse_held_out
from spicegym.errors import InputError
from spicegym.factory import EnvFactory, EnvSource
from spicegym.llm.specs import ModelSource
from spicegym.tasks.files import File
from spicegym.tasks.reader import ColumnNames, Source
from spicegym.world_models.analogy import AnalogyExperience
from spicegym.world_models.buffer import ReplayBuffer
from spicegym.world_models.curriculum import FIRST_VARIATION, Curriculum
from spicegym.world_models.experience import ExperienceModel, MalformedPredictionError
from spicegym.world_models.language import LanguageExperience
from spicegym.world_models.real import open_plain_task
from spicegym.world_models.storage import find_experience
from spicegym.world_models.transitions import PREDICTED, Situation, Transition

BUNDLED_ENV = "Shop-v0"
BUNDLED_EXPERIENCE = str(files("spicegym.envs.shop") / "experience.jsonl.gz")
"""`python -m spicegym.world_models.bundled` makes it."""

_shared = weakref.WeakValueDictionary[File, ReplayBuffer]()
_opening = threading.Lock()


class DreamGymEnv(TextEnv):
    """Play any text environment against a model that was learned from its episodes.

    Args:
        env: The real environment. It is reset for its tasks, and never stepped.
        experience: A run's folder, an episodes.jsonl, or a buffer, saved or not. The shop's is bundled.
        model: A language model or an `ExperienceModel`. By default, one that learns by counting.
        model_args: The settings of a language model as the experience model.
        curriculum: The `dreamgym` recipe's source of varied tasks.
        tasks: A task file for `env`.
        split: Passed on to `env`, which otherwise keeps its own default.
        max_turns: The episode is truncated after this many actions: by default, the limit of `env`.
    """

    def __init__(
        self,
        *,
        env: EnvSource = BUNDLED_ENV,
        experience: Source | ReplayBuffer | None = None,
        model: ModelSource | ExperienceModel | None = None,
        env_args: Mapping[str, Any] | None = None,
        model_args: Mapping[str, Any] | None = None,
        curriculum: Curriculum | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        max_turns: int | None = None,
        **base: Any,
    ) -> None:
        for name, value in (("env_args", env_args), ("model_args", model_args)):
            if not isinstance(value, Mapping | None):
                raise InputError(f'{name} is a dictionary, such as {{"name": 2}}, not {value!r:.60}.')
        if not isinstance(curriculum, Curriculum | None):
            raise InputError(f"curriculum must be a Curriculum, not {curriculum!r:.60}.")
        own_tasks = {
            name: value for name, value in (("tasks", tasks), ("columns", columns)) if value is not None
        }
        factory = EnvFactory(env, {**(env_args or {}), **own_tasks})
        self._real = real = (factory if split is None else factory.given(split=split))()
        self.has_unseen_split = has_unseen_split(real)
        super().__init__(
            split=getattr(real.unwrapped, "split", "train") if split is None else split,
            max_turns=turn_limit(real) if max_turns is None else max_turns,
            **base,
        )
        if experience is None and not isinstance(model, ExperienceModel):
            changes = {key: value for key, value in factory.arguments.items() if key != "split"}
            if factory.name.removeprefix("spicegym:") == BUNDLED_ENV and changes in ({}, {"level": 1}):
                experience = BUNDLED_EXPERIENCE
        self.model = _experience_model(model, experience, model_args or {})
        splits = self.model.buffer.regularities.splits
        refuse_held_out(splits, "The episodes of this experience", allow_all=self.split == "all")
        self._curriculum, self.num_tasks = curriculum, task_count(real)
        self._menu = Menu(real, self.model.buffer) if lists_actions(real) else None
        if (menu := self._menu) is not None:
            self.legal_actions = lambda: menu.listed(self._situation)
        if isinstance(real.unwrapped, TextEnv):
            self.role = real.unwrapped.role
        kept: dict[str, Any] = {
            key: real.metadata[key] for key in ("reward_range", "answer_in_prompt") if key in real.metadata
        }
        self.metadata = {**self.metadata, **kept, "predicted_reward": True}

    def begin(self, task: int) -> str:
        variation = self._curriculum.variation(task) if self._curriculum and task >= FIRST_VARIATION else None
        prompt, real = self._open_real(variation.origin if variation else task), self._real.unwrapped
        if self._menu:
            self._menu.open(prompt)
        if isinstance(real, TextEnv):
            self.tools, self.tool_manual = real.tools, real.tool_manual
        self.hidden = "" if variation else str(getattr(real, "hidden", ""))
        self.task_split, self.task_source = split_of(real), source_of(real)
        self._situation = Situation(variation.prompt if variation else prompt, (), "")
        self.task_text = "" if variation else task_text(self._real, prompt)
        self._total, self._rewarded_actions = 0.0, set[str]()
        return self._situation.task

    async def respond(self, action: str) -> Outcome:
        now = self._situation
        parsed = self._menu.read(action, now) if self._menu else bare_action(action)
        if parsed is None:
            return Outcome(self._total, refusing(now.page), done=False, info=_info(overruled=False))
        result = await self.model.predict(now._replace(action=parsed))
        if not math.isfinite(result.reward):
            raise MalformedPredictionError(f"The experience model predicted the reward {result.reward}.")
        allowed = self.model.buffer.regularities.may_reward(parsed, self._rewarded_actions)
        low, high = self._score_range()
        wanted = self._total + result.reward
        self._total = min(max(wanted if allowed else min(wanted, self._total), low), high)
        if allowed and result.reward > 0:
            self._rewarded_actions.add(parsed)
        self._situation = now._replace(history=(*now.history, (parsed, result.observation)))
        overruled = abs(self._total - wanted) > 1e-9 or (result.success and not allowed)
        success = result.done and result.success and allowed
        return Outcome(self._total, result.observation, result.done, success, _info(overruled=overruled))

    def expert_action(self) -> str:
        """What a recorded success did here, or else what the default model plans. Failing both, a guess."""
        now, buffer = self._situation, self.model.buffer
        solution = buffer.success_at(now.task)
        matching = [step for step in solution if step.situation.history == now.history]
        matching = matching or [step for step in solution if step.situation.page == now.page]
        if matching:
            return matching[-1].situation.action
        menu, model = self._menu, self.model
        if menu and isinstance(model, AnalogyExperience) and (planned := model.plan(now, menu.listed)):
            return planned

        def is_exemplary(step: Transition) -> bool:
            way = buffer.success_at(step.situation.task)
            return bool(way) and way[0].episode == step.episode

        if not (nearest := buffer.search(now, 1, where=is_exemplary)):
            raise InputError("A dream's expert follows recorded successes, and the experience has none.")
        return nearest[0].situation.action

    def cheats(self) -> Iterator[Cheat]:
        """What the real environment must not reward, its dream must not either."""
        real = self._real.unwrapped
        return iter(real.cheats() if isinstance(real, TextEnv) else ())

    def close(self) -> None:
        self._real.close()

    def _choose_task(self, seed: int | None, options: dict[str, Any] | None) -> int:
        task = (options or {}).get("task")
        if not (self._curriculum and isinstance(task, int) and task >= FIRST_VARIATION):
            return super()._choose_task(seed, options)
        super()._choose_task(seed, {"task": self._curriculum.variation(task).origin})
        self._start = (self.np_random.bit_generator.state, task)
        return task

    def _open_real(self, task: int) -> str:
        real = self._real
        if not isinstance(real.unwrapped, TextEnv):
            return open_plain_task(real, task)
        # So that a seed gives the same task here as there.
        real.unwrapped.np_random.bit_generator.state = self.np_random.bit_generator.state
        return text_start(real.reset(options={"task": task}))[0]

    def _score_range(self) -> tuple[float, float]:
        low, high = self.model.buffer.regularities.score_range
        declared: tuple[float, float] = self.metadata.get("reward_range", (min(low, 0.0), max(high, 1.0)))
        return declared


def _info(*, overruled: bool) -> dict[str, bool]:
    return {PREDICTED: True, "overruled": bool(overruled)}


def _experience_model(
    model: ModelSource | ExperienceModel | None,
    experience: Source | ReplayBuffer | None,
    settings: Mapping[str, Any],
) -> ExperienceModel:
    if settings and (model is None or isinstance(model, ExperienceModel)):
        raise InputError(
            "model_args are a language model's settings. Give its spec as model=, or leave them out."
        )
    if isinstance(model, ExperienceModel):
        if experience is not None and experience is not model.buffer:
            raise InputError("This experience model has a buffer of its own. Leave experience= out.")
        return model
    buffer = ReplayBuffer() if experience is None else _open_shared(experience)
    if model is not None:
        return LanguageExperience(model, buffer, **settings)
    if not buffer.real_steps:
        raise InputError(
            "A dream of this environment needs real episodes of it. Record some with "
            "`spicegym eval ENV --model expert --split train --out RUN`, and pass experience=RUN."
        )
    return AnalogyExperience(buffer)


def _open_shared(experience: Source | ReplayBuffer) -> ReplayBuffer:
    """All copies of an environment get one reading of a file."""
    if isinstance(experience, ReplayBuffer):
        return experience
    file = find_experience(experience)
    with _opening:
        buffer = _shared.get(file)
        if buffer is None:
            buffer = _shared[file] = ReplayBuffer.load(file.path)
        return buffer


class Menu:
    """Legal actions: exact if the environment can read them off a page's text, or else as recorded."""

    def __init__(self, real: Env, buffer: ReplayBuffer) -> None:
        self._real, self._buffer = real, buffer
        self._actions_on: Callable[[str, str], Sequence[str]] | None = getattr(
            real.unwrapped, "actions_on", None
        )
        self._read: Callable[[str, str], str | None] | None = getattr(real.unwrapped, "read_action", None)
        self._opening: tuple[str, Sequence[str]] = ("", ())
        if self._actions_on is None and not buffer.regularities.lists_actions:
            raise InputError(
                f"{type(real.unwrapped).__name__} lists legal actions, and the experience has no such lists. "
                "Record episodes of it, or give it actions_on(prompt, page)."
            )

    def open(self, prompt: str) -> None:
        """Note what the real environment lists, just after its reset gave `prompt`."""
        self._opening = (prompt, legal_actions_of(self._real))

    def listed(self, situation: Situation) -> list[str]:
        return list(self._listed(situation)[0])

    def read(self, reply: str, situation: Situation) -> str | None:
        """The action alone, or None if it is illegal. A list that is only a guess forbids nothing."""
        if self._actions_on and self._read:
            return self._read(reply, situation.page)
        action, (listed, is_certain) = bare_action(reply), self._listed(situation)
        if action in listed:
            return action
        respelt = (legal for legal in listed if legal.casefold().split() == action.casefold().split())
        return next(respelt, None if is_certain else action)

    def _listed(self, situation: Situation) -> tuple[Sequence[str], bool]:
        if self._actions_on:
            return self._actions_on(situation.task, situation.page), True
        if not situation.history and situation.task == self._opening[0]:
            return self._opening[1], True
        (nearest,) = self._buffer.search(
            situation._replace(action=""), 1, where=lambda t: bool(t.legal_actions)
        )
        return nearest.legal_actions, nearest.situation.page == situation.page
