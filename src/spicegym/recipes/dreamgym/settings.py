"""DreamGym's settings, and their defaults for a small model."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from spicegym.training.recipe import Setup
from spicegym.training.recorded import FROM_SCRATCH, RecordedSettings
from spicegym.training.settings import RLSettings, WarmUpSettings

SHOP = "Shop-v0"
_OF_A_LANGUAGE_MODEL = (
    *("teacher", "fit_steps", "fit_learning_rate", "scratch_rate"),
    *("examples", "dreamed_examples", "prediction_tokens"),
)
_LEARNED_DREAM = {"experience_model": FROM_SCRATCH, "recorded_episodes": 500, "check_every": 4}
# Counting needs a fifth of the recording that a model from scratch does, but only reads short pages.
# With fewer episodes, too few tasks want each of a page's choices, and the policy stops trying one.
_COUNTED_DREAM = {"experience_model": "analogy", "recorded_episodes": 100, "check_every": 12}


class Settings(RLSettings, RecordedSettings, WarmUpSettings):
    learner: Literal["grpo", "ppo"] = "grpo"
    """The learner in the dream, and in any real stage."""
    discount: float = Field(1.0, ge=0, le=1)
    """PPO's discount for each turn."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """PPO's GAE lambda. At 0 an advantage rests on the next turn's value, and at 1 on the rewards alone."""
    experience: str | None = None
    """A run's folder, an episodes.jsonl or a saved buffer, in place of recording."""
    recorded_episodes: int = Field(500, ge=1)
    """How many real episodes to record."""
    noise: float = Field(0.5, ge=0, le=1)
    """The share of recorded episodes that are mostly random."""
    teacher: str | None = None
    """A model that explains each recorded step."""
    warmup_steps: int = Field(30, ge=0)
    warmup_batch_size: int = Field(4, ge=1)
    """Recorded episodes in a step of the warm-up."""
    experience_model: str | None = None
    """A model spec, from-scratch, retrieval, or analogy, which counts. By default, the starting model."""
    fit_steps: int = Field(100, ge=0)
    """Steps that train the experience model. With 0 it is only prompted."""
    fit_learning_rate: float = Field(1e-4, gt=0)
    """The learning rate of a pretrained experience model."""
    scratch_rate: float = Field(3e-3, gt=0)
    """The learning rate of an experience model from scratch."""
    examples: int = Field(1, ge=0)
    """Similar recorded steps that the experience model is shown."""
    dreamed_examples: bool = False
    """Whether dreamed steps may be among the examples."""
    prediction_tokens: int = Field(512, ge=1)
    """The limit on the experience model's replies."""
    variation_share: float = Field(0.0625, ge=0, le=1)
    """The curriculum's share of the tasks."""
    task_writer: str | None = None
    """A model that writes the curriculum's tasks. By default a rule does."""
    check_every: int = Field(10, ge=0)
    """Steps between checks of the dream in the real environment. 0 for none."""
    real_training_steps: int = Field(0, ge=0)
    """Steps of RL in the real environment, after the dream."""
    eval_every: int = Field(0, ge=0)
    """Steps between tests in the real stage or, with keep=best, between validations."""
    eval_episodes: int = Field(200, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _other_models_need_more_recording(cls, values: dict[str, Any]) -> dict[str, Any]:
        """To give one of a language model's settings is to choose one."""
        implied = FROM_SCRATCH if values.keys() & _OF_A_LANGUAGE_MODEL else "analogy"
        if cls.default_of("experience_model") != "analogy":
            return values
        return values if values.get("experience_model", implied) == "analogy" else _LEARNED_DREAM | values

    @model_validator(mode="after")
    def _check_unused(self) -> Self:
        if self.learner == "ppo":
            self.refuse_unused(["pass_k", "step_weight", "resample_rounds"], "it needs learner=grpo.")
        else:
            self.refuse_unused(["discount", "gae_lambda"], "it needs learner=ppo.")
        if self.experience_model == "analogy":
            self.refuse_unused(_OF_A_LANGUAGE_MODEL, "it needs an experience_model such as from-scratch.")
        return self

    @property
    def validates_every(self) -> int:
        """Validation costs real steps, which this method is there to save."""
        return super().validates_every if self.keep == "best" else 0


def defaults(setup: Setup) -> dict[str, Any]:
    """On a CPU, a pretrained experience model would be too slow: it answers every step of every episode."""
    if setup.model == FROM_SCRATCH or not setup.has_small_model:
        return {}
    in_shop = setup.plays_bundled(SHOP)
    return {
        "steps": 24,
        # With fewer tasks or a higher rate, the policy stops trying some of a page's choices, and stalls.
        "tasks_per_step": 8,
        "group_size": 4,
        "normalise_advantages": True,
        "warmup_steps": 12,
        "fit_steps": 1000,
        "checkpoint_every": 50,
        **({"max_new_tokens": 24} if in_shop else {}),
        **(_COUNTED_DREAM if in_shop and setup.env_args.get("level") in (None, 1) else _LEARNED_DREAM),
    }
