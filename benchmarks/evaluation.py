"""How well a model plays an environment."""

import contextlib
import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from statistics import fmean
from typing import Any, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from spicegym import agents
from spicegym.agents.rollout.pool import Assignment
from spicegym.agents.rollout.runner import Runner
from spicegym.arguments import check_choice, check_whole
from spicegym.episodes import Episode, scored
from spicegym.errors import InfrastructureError, InputError
from spicegym.factory import EnvFactory, EnvSource
from spicegym.intervals import interval
from spicegym.llm.settings import ModelSettings
from spicegym.llm.specs import ModelSource, load
from spicegym.progress import progress
from spicegym.runs import RunFolder
from spicegym.settings import PlaySettings
from spicegym.tasks import Split

_log = logging.getLogger("spicegym")
_EPISODES_IF_ENDLESS = 200
_INTERVALS = ("ci95", "success_ci95")


class EvalSettings(PlaySettings, ModelSettings):
    temperature: float = Field(0.0, ge=0)
    critic: str | None = None
    best_of: int = Field(1, ge=1)

    @model_validator(mode="after")
    def _check_best_of(self) -> Self:
        if (self.critic is None) != (self.best_of == 1):
            raise InputError("critic and best_of go together: a sweet-rl run's folder, and 2 or more.")
        return self


@dataclass(frozen=True)
class Evaluation:
    """Means are over the scored episodes; `episodes` is `scored` plus `errors`."""

    mean_reward: float
    ci95: tuple[float, float]
    success_rate: float
    success_ci95: tuple[float, float]
    episodes: int
    scored: int
    errors: int
    cut_off: int
    """Scored episodes in which a reply ran into the token limit."""
    parts: dict[str, float]
    """The mean of each number in the last `info`."""

    def as_dict(self) -> dict[str, Any]:
        """In JSON's types. A bound that one task cannot give is null."""
        bounds = {key: [b if math.isfinite(b) else None for b in getattr(self, key)] for key in _INTERVALS}
        return asdict(self) | bounds

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Evaluation":
        bounds = {
            key: (-math.inf, math.inf) if None in record[key] else tuple(record[key]) for key in _INTERVALS
        }
        return cls(**{**record, **bounds})


def evaluate(
    env: EnvSource,
    model: ModelSource,
    *,
    env_args: Mapping[str, Any] | None = None,
    split: str | None = None,
    episodes: int | None = None,
    out: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Evaluation:
    """Play each task once, greedily: those of the test split, or all of a given `tasks=` or `corpus=`.

    `episodes` plays a seeded sample of the tasks, or goes round them again with new seeds.
    """
    parsed = EvalSettings.parse(settings)
    if episodes is not None:
        check_whole("episodes", episodes, least=1)
    folder = None if out is None else RunFolder(out)
    if folder:
        folder.check_is_free()
    factory = _on_split(EnvFactory(env, env_args), split)
    factory().close()  # A bad argument or file is reported before a model is downloaded.
    critic = parsed.critic and agents.Critic(parsed.critic, **parsed.part(ModelSettings))
    player = load(model, **parsed.part(ModelSettings))
    if critic:
        player = agents.BestOfN(player, critic, parsed.best_of)
    with contextlib.ExitStack() as stack:
        if folder:
            stack.enter_context(folder.locked())
        runner = stack.enter_context(Runner(env, player, env_args=factory.arguments, **parsed.for_runner()))
        played = play_tasks(runner, episodes, "evaluating")
        result = summarise(played)
        if folder:
            config = {"env": factory.name, "model": player.name, "episodes": len(played)}
            folder.write_config(
                {**config, "env_args": factory.arguments, "settings": parsed.model_dump(exclude_none=True)}
            )
            folder.append_episodes(played)
            folder.write_json("summary.json", result.as_dict())
    warn_if_cut_off(played, parsed.max_new_tokens)
    return result


def play_tasks(runner: Runner, episodes: int | None, title: str) -> list[Episode]:
    """The same tasks and seeds every time, so that two models can be compared."""
    count = episodes or runner.num_tasks or _EPISODES_IF_ENDLESS
    tasks: list[int | None] = [None] * count
    if runner.num_tasks:
        rounds, extra = divmod(count, runner.num_tasks)
        sample = np.random.default_rng(runner.seed_for("sample")).choice(
            runner.num_tasks, extra, replace=False
        )
        # Neighbours play together, and tend to share a passage.
        tasks = [*sorted([*sample.tolist(), *(list(range(runner.num_tasks)) * rounds if rounds else [])])]
    work = [Assignment(f"eval-{i}", task, runner.seed_for("eval", i)) for i, task in enumerate(tasks)]
    with progress(title, count) as advance:
        return runner.play(work, advance)


def summarise(episodes: Sequence[Episode]) -> Evaluation:
    kept = scored(list(episodes))
    if not kept:
        raise InfrastructureError(f"No episode could be scored. {episodes[0].error}")
    tasks = [episode.group if episode.task is None else episode.task for episode in kept]
    rewards, successes = [e.reward for e in kept], [float(e.success) for e in kept]
    return Evaluation(
        mean_reward=fmean(rewards),
        ci95=interval(rewards, tasks),
        success_rate=fmean(successes),
        success_ci95=interval(successes, tasks),
        episodes=len(episodes),
        scored=len(kept),
        errors=len(episodes) - len(kept),
        cut_off=sum(episode.cut_off for episode in kept),
        parts=_mean_parts(kept),
    )


def warn_if_cut_off(episodes: Sequence[Episode], max_new_tokens: int) -> bool:
    cut = sum(episode.cut_off for episode in episodes)
    if dominates := 2 * cut > len(episodes):
        _log.warning(
            f"{cut} of {len(episodes)} episodes had a reply cut off at max_new_tokens={max_new_tokens}. "
            "Raise it if the model needs room to finish."
        )
    return dominates


def _on_split(factory: EnvFactory, split: str | None) -> EnvFactory:
    given = factory.arguments.get("split")
    if split and given and split != given:
        raise InputError(f"The split is given twice, as {split!r} and as {given!r}.")
    if split:
        check_choice("split", split, get_args(Split))
    has_own_tasks = any(factory.arguments.get(key) is not None for key in ("tasks", "corpus"))
    return factory.given(split=split or given or ("all" if has_own_tasks else "test"))


def _mean_parts(episodes: Sequence[Episode]) -> dict[str, float]:
    parts: dict[str, list[float]] = {}
    for episode in episodes:
        for key, value in episode.info.items():
            if key != "success" and isinstance(value, Real) and math.isfinite(value):
                parts.setdefault(str(key), []).append(float(value))
    return {key: fmean(values) for key, values in parts.items()}
