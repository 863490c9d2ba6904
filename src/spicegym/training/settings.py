"""What a training run does: the settings that recipes share, and the config that holds them."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from spicegym.errors import InputError
from spicegym.factory import EnvSource, env_name, open_function
from spicegym.llm.settings import TrainableSettings
from spicegym.runs.config import anchored, storable
from spicegym.settings import PlaySettings, SamplingSettings

Function = str | Callable[..., Any]
"""A function, or its name as `file.py:function`."""
OF_PLAY = (*SamplingSettings.model_fields, "group_size", "ray")
"""The settings that mean nothing where no episode is played."""
OF_VALIDATION = ("eval_every", "keep")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) or callable(value) else value


def _with_full_paths(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: value if key == "sets" else anchored(value) for key, value in arguments.items()}


def _takes(function: Callable[..., Any], first: str, keyword: str) -> bool:
    try:
        inspect.signature(function).bind_partial(first, **{keyword: None})
    except (TypeError, ValueError):  # A built-in may have no signature.
        return False
    return True


def _check_call(what: str, function: Callable[..., Any], *names: str, **keywords: None) -> None:
    try:
        with contextlib.suppress(ValueError):
            inspect.signature(function).bind(*names, **keywords)
    except TypeError as error:
        raise InputError(f"{what} is called with ({', '.join(names)}), which fails: {error}.") from None


class TrainSettings(PlaySettings, TrainableSettings):
    """The settings of every recipe."""

    steps: int = Field(30, ge=0)
    """Updates of the policy."""
    tasks_per_step: int = Field(4, ge=1)
    """Tasks in each update."""
    group_size: int = Field(8, ge=1)
    """Episodes on each task."""
    max_new_tokens: int = Field(64, ge=1)
    """The limit on each reply. Raise it for a model that reasons."""
    learning_rate: float = Field(1e-4, gt=0)
    """AdamW's peak. With lora_rank, the default is ten times this."""
    lr_schedule: Literal["constant", "linear", "cosine"] | None = None
    """How the learning rate falls towards 0, after any warm-up. By default the recipe's, mostly constant."""
    lr_warmup_steps: int = Field(0, ge=0)
    """Steps over which the learning rate first rises to its peak."""
    max_grad_norm: float = Field(1.0, gt=0)
    """Gradients are clipped to this norm."""
    micro_batch_tokens: int | None = Field(None, ge=1)
    """Distinct tokens in one pass. It changes memory and not the gradient. By default, as memory allows."""
    eval_episodes: int = Field(100, ge=0)
    """Test episodes, before and after training. 0 for none."""
    unseen_episodes: int | None = Field(None, ge=0)
    """Episodes on the unseen split, if there is one, beside each test. By default as many; 0 for none."""
    suite: str | None = None
    """A suite to measure the model on before and after, such as Suite-Reasoning-v0."""
    suite_args: Annotated[dict[str, Any], AfterValidator(_with_full_paths)] = Field(default_factory=dict)
    """The suite's arguments, and any of episodes, samples, max_new_tokens and temperature for it."""
    eval_every: int = Field(0, ge=0)
    """Steps between evaluations on validation tasks, which are taken out of the training split."""
    validation_episodes: int = Field(32, ge=1)
    """How many validation tasks there are. At most a fifth of the training split is taken."""
    keep: Literal["last", "best"] = "last"
    """The weights to end with: the last, or those with the highest validation reward."""
    checkpoint_every: int = Field(15, ge=1)
    """Steps between checkpoints. Each stage also ends with one."""
    callbacks: Annotated[list[Function], BeforeValidator(_as_list)] = Field(default=[], exclude=True)
    """Functions that get each step's metrics, as in file.py:on_step."""
    tensorboard: bool = False
    """Also log to TensorBoard."""
    wandb: bool = False
    """Also log to Weights & Biases."""
    save_adapter: bool = False
    """With lora_rank, save the adapter alone."""
    allow_trained_tasks: bool = False
    """Count test tasks in the results though the model has trained on them."""
    require_premises: bool = True
    """Stop before training if what the method rests on, such as a judge above chance, does not hold."""

    @property
    def steps_ahead(self) -> int:
        """How many later steps' episodes may be played while the learner trains."""
        return 0

    @property
    def longest_reply(self) -> int:
        """In tokens, for the memory plan."""
        return min(self.max_new_tokens, self.max_context or self.max_new_tokens)

    @property
    def validates_every(self) -> int:
        """The steps between validations, or 0."""
        return self.eval_every or (self.checkpoint_every if self.keep == "best" else 0)

    def open_callbacks(self) -> list[tuple[Callable[..., Any], list[str]]]:
        """Each callback, with those of `episodes` and `training` that it takes after the metrics."""
        found = []
        for function in map(open_function, self.callbacks):
            wanted = [name for name in ("episodes", "training") if _takes(function, "metrics", name)]
            _check_call("A callback", function, "metrics", **dict.fromkeys(wanted))
            found.append((function, wanted))
        return found

    def check_functions(self) -> None:
        """Open the functions that the settings name, so that a mistake shows before the first step."""
        self.open_callbacks()

    def for_learner(self, **changes: Any) -> dict[str, Any]:
        """The part of a run's settings that every learner takes."""
        return self.model_dump(include={"learning_rate", "max_grad_norm", "micro_batch_tokens"}) | changes

    @model_validator(mode="after")
    def _check_sampling_and_saving(self) -> Self:
        if self.top_p < 1:
            raise InputError("top_p is for evaluation: a learner could not match the probabilities it gives.")
        if not self.lora_rank:
            self.refuse_unused(["save_adapter"], "without lora_rank there is no adapter.")
        if not self.suite:
            self.refuse_unused(["suite_args"], "it needs suite.")
        if not self.validates_every:
            self.refuse_unused(["validation_episodes"], "it needs eval_every or keep=best.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _adapters_learn_faster(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A default learning rate is for whole weights. An adapter needs about ten times as much."""
        if values.get("lora_rank") in (None, 0, "0"):
            return values
        names = (name for name in cls.model_fields if name.endswith("learning_rate"))
        return {name: float(f"{10 * cls.default_of(name):g}") for name in names} | values


class PremiseSettings(TrainSettings):
    """For a recipe that plays to measure its premise."""

    premise_tasks: int = Field(16, ge=1)
    """Training tasks that are played to measure the method's premise. More narrow its interval."""


class WarmUpSettings(TrainSettings):
    """For a recipe that may begin with supervised steps."""

    warmup_steps: int = Field(0, ge=0)
    """Steps of imitation first, for a model that would otherwise never succeed."""
    warmup_learning_rate: float = Field(1e-4, gt=0)
    """The learning rate of the warm-up."""


class ExpertWarmUpSettings(WarmUpSettings):
    """For a recipe whose warm-up imitates the environment's expert."""

    warmup_tasks: int = Field(16, ge=1)
    """The expert's episodes in each step of the warm-up."""


class RLSettings(TrainSettings):
    """The settings of a recipe that trains by GRPO."""

    group_size: int = Field(8, ge=2)
    temperature: float = Field(1.0, gt=0)
    learning_rate: float = Field(1e-5, gt=0)
    advantage: Function | None = None
    """From a group's rewards to its advantages, as in file.py:function. By default, less their mean."""
    loss: Function | None = None
    """From (logprobs, old_logprobs, advantage) to a loss for each token. By default, PPO's clipped one."""
    normalise_advantages: bool = False
    """Divide advantages by the group's standard deviation."""
    normalise_length: bool = False
    """Divide an episode's loss by its length, in place of max_new_tokens."""
    pass_k: int = Field(1, ge=1)
    """Above 1, the advantage is what a reply adds to pass@k. Rewards must then be 0 or 1."""
    clip: float = Field(0.2, gt=0)
    """PPO's range for the probability ratio. It acts from a step's second update."""
    kl_weight: float = Field(0.0, ge=0)
    """The weight of a KL penalty, towards the model after any warm-up. Above 0, a second copy is held."""
    step_weight: float = 0.0
    """How much a turn's own reward, less the group's mean step reward, adds to its advantage."""
    critic: str | None = None
    """A sweet-rl run, whose critic rewards each turn. With it, step_weight defaults to 1."""
    updates_per_step: int = Field(1, ge=1)
    """Updates on each batch of episodes."""
    resample_rounds: int = Field(0, ge=0)
    """The most further batches that a step plays, to replace groups whose rewards are all equal."""
    max_staleness: int = Field(1, ge=0)
    """With a server, the most updates by which a sample may be behind."""
    importance_cap: float = Field(2.0, ge=1)
    """The cap on the importance weight of a token that was drawn by older or rounded weights."""

    @model_validator(mode="before")
    @classmethod
    def _a_critic_counts(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"step_weight": 1.0} | values if values.get("critic") else values

    @model_validator(mode="after")
    def _has_one_advantage_and_loss(self) -> Self:
        if self.pass_k > 1 and (self.pass_k >= self.group_size or self.normalise_advantages):
            raise InputError("pass_k must be under group_size, and cannot go with normalise_advantages.")
        if self.advantage:
            self.refuse_unused(["normalise_advantages", "pass_k"], "advantage takes its place.")
        if self.loss:
            self.refuse_unused(["clip"], "loss takes its place.")
        if self.step_weight and self.resample_rounds:
            raise InputError("With step_weight, groups of equal rewards teach too. Drop resample_rounds.")
        return self

    def check_functions(self) -> None:
        super().check_functions()
        if self.advantage:
            _check_call("advantage", open_function(self.advantage), "rewards")
        if self.loss:
            _check_call("loss", open_function(self.loss), "logprobs", "old_logprobs", "advantage")

    @property
    def frozen_copies(self) -> int:
        return bool(self.kl_weight) + 2 * bool(self.critic)

    @property
    def steps_ahead(self) -> int:
        # In process, or on the learner's GPU, sampling would only take the learner's time.
        if self.sampler == "local" or self.share_gpu:
            return 0
        return self.max_staleness // self.updates_per_step


OF_GRPO = tuple(name for name in RLSettings.model_fields if name not in TrainSettings.model_fields)
S = TypeVar("S", bound=TrainSettings)


@dataclass(frozen=True)
class Config(Generic[S]):
    """A run's config.toml."""

    recipe: str
    env: EnvSource
    model: str
    env_args: dict[str, Any]
    settings: S

    def as_table(self) -> dict[str, Any]:
        return dict(storable({**vars(self), "env": env_name(self.env), "settings": self.settings.stored()}))
