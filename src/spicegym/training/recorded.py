"""What the recipes that start from recorded episodes share: the recording, a new model, and imitation."""

import contextlib
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

from pydantic import Field

from spicegym.env import TextEnv, task_count
from spicegym.episode import Episode
from spicegym.factory import EnvFactory
from spicegym.llm.local import scratch
from spicegym.llm.local.scratch import episode_tokenizer
from spicegym.model import Schema
from spicegym.runs.folder import RunFolder
from spicegym.seeds import derive_seed
from spicegym.training.loop import Collect, Training
from spicegym.training.settings import Config, TrainSettings
from spicegym.world_models import ReplayBuffer
from spicegym.world_models.real import prompts_of
from spicegym.world_models.storage import RECORDED

FROM_SCRATCH = "from-scratch"
UNTRAINED = "untrained_model"
_RISING_STEPS = 20


class RecordedSettings(TrainSettings):
    layers: int = Field(2, ge=1)
    """Of a model from scratch."""
    width: int = Field(64, ge=scratch.HEAD_SIZE, multiple_of=scratch.HEAD_SIZE)
    """Of a model from scratch."""
    batch_size: int = Field(16, ge=1)
    """Examples in a step of supervised training."""


def keep(
    folder: RunFolder,
    settings: RecordedSettings,
    buffer: ReplayBuffer,
    phrases: Iterable[str],
    *,
    builds_model: bool,
) -> None:
    """Build any new model, and save the recording last, as the sign that all is ready."""
    if builds_model:
        steps = list(buffer)
        texts = [steps[0].situation.task for steps in buffer.trajectories()]
        texts += [text for step in steps for text in (step.situation.action, step.result.observation)]
        size = {"layers": settings.layers, "width": settings.width}
        with folder.replacing(UNTRAINED) as draft:
            scratch.build(episode_tokenizer(texts, phrases), draft, **size, seed=settings.seed)
    buffer.save(folder.path / RECORDED)


def load(training: Training, name: str) -> ReplayBuffer:
    """A recording in the run's folder, without any validation task."""
    whole = ReplayBuffer.load(training.folder.path / name)
    if not training.validation:
        return whole
    kept, withheld = ReplayBuffer(), training.validation.prompts
    kept.extend([steps for steps in whole.trajectories() if steps[0].situation.task not in withheld])
    return kept


def holds_out(env: EnvFactory) -> bool:
    """Whether the run trains on one split and holds the other out."""
    return env.accepts("split") and env.arguments["split"] == "train"


def is_endless(env: EnvFactory) -> bool:
    with contextlib.closing(env()) as opened:
        return not task_count(opened)


def prompts_on(split: str, env: EnvFactory) -> set[str]:
    """Empty if nothing is held out."""
    return set(prompts_of(env.source, env_args=env.arguments | {"split": split}) if holds_out(env) else ())


def is_ready(folder: RunFolder) -> bool:
    return (folder.path / RECORDED).exists()


def starting_model(folder: RunFolder, config: Config[Any]) -> str:
    return str(folder.path / UNTRAINED) if config.model == FROM_SCRATCH else config.model


def draws(
    training: Training,
    stage: str,
    examples: Sequence[Episode],
    size: int,
    weights: Sequence[float] | None = None,
) -> Collect:
    seed = training.settings.seed
    return lambda step: [Random(derive_seed(seed, stage, step)).choices(examples, weights, k=size)]


def imitation(real_steps: int) -> dict[str, Any]:
    """The options of a stage of SFT on `draws`. Its learning rate rises, holds and falls."""

    def schedule(step: int, steps: int) -> float:
        return min((step + 1) / min(_RISING_STEPS, max(1, steps // 10)), 1, 2 * (1 - step / steps))

    return {"schedule": schedule, "describe": lambda _: {"real_steps": real_steps}, "logged": False}


def tools_of(training: Training) -> tuple[list[Schema], str]:
    """A recording does not hold them, and a policy must learn with the prompt that it will play with."""
    with contextlib.closing(training.train_env()) as env:
        env.reset(seed=0)
        own = env.unwrapped
        return (list(own.tools), own.tool_manual) if isinstance(own, TextEnv) else ([], "")
