"""The settings of the `sweet-rl` recipe. docs/sweet-rl.md explains each."""

from typing import Any, Literal

from pydantic import Field, model_validator

from spicegym.recipes.settings import TrainSettings, WarmUpSettings

_FOR_EACH_STEP = {"collected_tasks": 4, "critic_steps": 1.5, "ranked_turns": 9}


class Settings(WarmUpSettings):
    steps: int = Field(40, ge=0)
    group_size: int = Field(6, ge=2)
    max_new_tokens: int = Field(256, ge=1)
    temperature: float = Field(1.0, gt=0)
    learning_rate: float = Field(1e-6, gt=0)
    anneal: bool = False
    eval_episodes: int = Field(400, ge=0)
    checkpoint_every: int = Field(20, ge=1)
    method: Literal["sweet-rl", "dpo", "rft"] = "sweet-rl"
    collected_tasks: int = Field(ge=1)
    episodes_from: str | None = None
    margin: float | None = Field(None, ge=0)
    prefer_short: bool = False
    beta: float = Field(0.1, gt=0)
    nll_weight: float = Field(0.01, ge=0)
    critic_steps: int = Field(ge=1)
    critic_learning_rate: float = Field(1e-6, gt=0)
    critic_beta: float = Field(0.1, gt=0)
    critic_sees_hidden: bool = True
    ranked_turns: int = Field(ge=1)
    ranked_from: Literal["rejected", "all"] = "all"
    turns_per_step: int = Field(4, ge=1)
    candidates: int = Field(16, ge=2)
    chosen_from: int = Field(8, ge=1)
    advantage_margin: float = Field(0.0, ge=0)
    advantage_floor: float | None = None
    pairs_per_turn: int = Field(4, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _stages_grow_with_steps(cls, values: dict[str, Any]) -> dict[str, Any]:
        steps = TrainSettings.parse({"steps": values.get("steps", cls.model_fields["steps"].default)}).steps
        return {name: round(each * max(steps, 1)) for name, each in _FOR_EACH_STEP.items()} | values


class SmallModel(Settings):
    """It never succeeds at first, and has few episodes to learn from. docs/sweet-rl.md gives the reasons."""

    max_new_tokens: int = Field(32, ge=1)
    learning_rate: float = Field(2e-5, gt=0)
    anneal: bool = True
    warmup_steps: int = Field(8, ge=0)
    prefer_short: bool = True
    beta: float = Field(0.2, gt=0)
    nll_weight: float = Field(1.0, ge=0)
    critic_learning_rate: float = Field(2e-5, gt=0)
    critic_beta: float = Field(5.0, gt=0)
    ranked_from: Literal["rejected", "all"] = "rejected"
    turns_per_step: int = Field(12, ge=1)
    advantage_margin: float = Field(0.3, ge=0)
    advantage_floor: float | None = -0.1
    pairs_per_turn: int = Field(2, ge=1)
