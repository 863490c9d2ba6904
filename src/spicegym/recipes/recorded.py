"""What the recipes that start from recorded episodes share: the recording, a new model, and imitation."""

import contextlib
from collections.abc import Iterable, Sequence
from random import Random

from pydantic import Field

from spicegym.agents import SFT
from spicegym.env import TextEnv, task_count
from spicegym.episode import Episode, Group
from spicegym.factory import EnvFactory
from spicegym.llm.local import scratch
from spicegym.llm.local.vocabularies import episode_tokenizer
from spicegym.model import Schema
from spicegym.recipes.config import Config
from spicegym.recipes.settings import TrainSettings
from spicegym.recipes.training import Training
from spicegym.runs.folder import RunFolder
from spicegym.seeds import derive_seed
from spicegym.world_models import ReplayBuffer
from spicegym.world_models.real import prompts_of
from spicegym.world_models.storage import RECORDED

FROM_SCRATCH = "from-scratch"
UNTRAINED = "untrained_model"
_RISING_STEPS = 20


class RecordedSettings(TrainSettings):
    layers: int = Field(2, ge=1)
    width: int = Field(64, ge=scratch.HEAD_SIZE, multiple_of=scratch.HEAD_SIZE)
    batch_size: int = Field(16, ge=1)


def keep(
    folder: RunFolder, config: Config, buffer: ReplayBuffer, phrases: Iterable[str], *, builds_model: bool
) -> None:
    """Build any new model, and save the recording last, as the sign that all is ready."""
    settings = config.settings
    assert isinstance(settings, RecordedSettings)
    if builds_model:
        steps = list(buffer)
        texts = [steps[0].situation.task for steps in buffer.trajectories()]
        texts += [text for step in steps for text in (step.situation.action, step.result.observation)]
        size = {"layers": settings.layers, "width": settings.width}
        with folder.replacing(UNTRAINED) as draft:
            scratch.build(episode_tokenizer(texts, phrases), draft, **size, seed=settings.seed)
    buffer.save(folder.path / RECORDED)


def holds_out(env: EnvFactory) -> bool:
    """Whether the run trains on one side and holds the other out."""
    return env.accepts("split") and env.arguments["split"] == "train"


def is_endless(env: EnvFactory) -> bool:
    with contextlib.closing(env()) as opened:
        return not task_count(opened)


def prompts_on(side: str, env: EnvFactory) -> set[str]:
    """Empty if nothing is held out."""
    return set(prompts_of(env.source, env_args=env.arguments | {"split": side}) if holds_out(env) else ())


def is_ready(folder: RunFolder) -> bool:
    return (folder.path / RECORDED).exists()


def starting_model(folder: RunFolder, config: Config) -> str:
    return str(folder.path / UNTRAINED) if config.model == FROM_SCRATCH else config.model


def imitate(
    training: Training,
    stage: str,
    steps: int,
    size: int,
    learner: SFT,
    lessons: Sequence[Episode],
    *,
    real_steps: int,
    weights: Sequence[float] | None = None,
) -> None:
    """A stage of SFT on `size` seeded draws a step from `lessons`. Its rate rises, holds and falls."""
    settings, (rates,) = training.settings, learner.optimizer.param_groups
    peak, rising = rates["lr"], min(_RISING_STEPS, max(1, steps // 10))

    def collect(step: int) -> list[Group]:
        rates["lr"] = peak * min((step + 1) / rising, 1, 2 * (1 - step / steps))
        return [Random(derive_seed(settings.seed, stage, step)).choices(lessons, weights, k=size)]

    training.stage(
        stage, steps, learner, collect, describe=lambda _: {"real_steps": real_steps}, logged=False
    )


def tools_of(training: Training) -> tuple[list[Schema], str]:
    """A recording does not hold them, and a policy must learn with the prompt that it will play with."""
    with contextlib.closing(training.train_env()) as env:
        env.reset(seed=0)
        own = env.unwrapped
        return (list(own.tools), own.tool_manual) if isinstance(own, TextEnv) else ([], "")
