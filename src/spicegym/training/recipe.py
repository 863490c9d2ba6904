"""What a method declares, and how that and the caller's arguments make a run's config."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Generic

import gymnasium as gym

from spicegym.errors import InputError
from spicegym.factory import EnvFactory, EnvSource, env_name
from spicegym.llm.settings import TrainableSettings
from spicegym.llm.specs import is_server, load
from spicegym.runs.config import PATH_SETTINGS, anchored, refuse_unstored, with_anchors
from spicegym.runs.folder import RunFolder
from spicegym.runs.launch import LOGISTICS, Launch, Table
from spicegym.training.settings import Config, S, TrainSettings

if TYPE_CHECKING:
    from spicegym.llm.local.world import World
    from spicegym.training.loop import Loop, Training

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MATHS = "Principia-Math-v0"
_SMALL_MODELS = range(50_000_000, 250_000_000)
# These say where and how far a run goes, and not what it learns.
_MAY_CHANGE_ON_RESUME = {
    *LOGISTICS,
    *("steps", "real_training_steps", "checkpoint_every", "micro_batch_tokens", "max_staleness"),
    *("tensorboard", "wandb", "save_adapter", "require_premises", "premise_tasks"),
    *TrainableSettings.model_fields.keys() - {"seed", "precision", "lora_rank", "lora_modules"},
}


@dataclass(frozen=True)
class Setup:
    """What a run trains, and on what. A recipe's defaults may follow from it."""

    env: EnvSource
    model: str
    env_args: Mapping[str, Any]

    @property
    def has_small_model(self) -> bool:
        """Whether it has 50 to 250 million parameters: the size for which the recipes are tuned on a CPU."""
        return _count_parameters(self.model) in _SMALL_MODELS

    def plays_bundled(self, env: str) -> bool:
        return self.env == env and "tasks" not in self.env_args


@dataclass(frozen=True)
class Recipe(Generic[S]):
    """A training method. `run(training, settings)` is a sequence of stages and evaluations.

    On resuming it is called again from the top, and each stage skips the steps that the checkpoint holds.
    """

    run: Callable[["Training", S], None]
    settings: type[S]
    """Each field is a `--set`, and its docstring is its line of `--help`."""
    _: KW_ONLY
    env: EnvSource = "SPICE-Corpus-v0"
    """The default for `--env`."""
    model: str = DEFAULT_MODEL
    """The default for `--model`."""
    only_env: bool = False
    """Whether it refuses any environment but `env`."""
    sets_arguments: tuple[str, ...] = ()
    """Arguments of the environment that it sets itself, and so refuses."""
    passes_arguments: tuple[str, ...] = ()
    """Arguments of the environment that its splits do not get. It gives them to the runners that use them."""
    writes: tuple[str, ...] = ()
    """Files of its own in the run's folder. A folder that has one of them is refused."""
    defaults: Callable[[Setup], Mapping[str, Any]] | None = None
    """Gives other defaults. Its argument has `env`, `env_args`, `model` and `has_small_model`."""
    check: Callable[[Setup], object] | None = None
    """Raises `InputError` for what cannot work, before anything is written or loaded."""
    prepare: Callable[[RunFolder, Config[S], EnvFactory], str] | None = None
    """Is given the training split before there is a model. Returns the model to start from."""
    plays: bool = True
    """False if it only reads the environment's data, which then need not be able to start an episode."""
    start: Callable[[RunFolder, Config[S], "World", contextlib.ExitStack], "Loop"] | None = None
    """Opens a model and data of its own kind, for `run` to get in place of a `Training`."""

    def __post_init__(self) -> None:
        if not (isinstance(self.settings, type) and issubclass(self.settings, TrainSettings)):
            raise InputError("A recipe's settings are a subclass of TrainSettings, such as RLSettings.")


def for_small_model(**defaults: Any) -> Callable[[Setup], Mapping[str, Any]]:
    """A recipe's `defaults`. A small model needs a warm-up, and on the bundled maths short replies."""

    def chosen(setup: Setup) -> dict[str, Any]:
        replies = {"max_new_tokens": 24} if setup.plays_bundled(MATHS) else {}
        return {"warmup_steps": 8, **defaults, **replies} if setup.has_small_model else {}

    return chosen


def configure(recipe: Recipe[S], file: Table, given: Table, launch: Launch) -> Config[S]:
    """`file` names the recipe, and may hold more. `given` has env, model, env_args and settings."""
    model = given["model"]
    if not isinstance(model, str | os.PathLike | None) or model == "expert" or is_server(model):
        raise InputError(
            "Training needs a model with weights: a Hugging Face name or a folder. "
            "To sample on a server, add the setting sampler=sglang:URL."
        )
    table = launch.layered(file, given)
    name, env, arguments = table["recipe"], table.get("env", recipe.env), table["env_args"]
    if env == env_name(recipe.env):
        env = recipe.env  # It may be a class, of which a resumed run has only the name.
    if recipe.only_env and env != recipe.env:
        raise InputError(f"The {name} recipe plays {env_name(recipe.env)}. For {env_name(env)}, use grpo.")
    if own := arguments.keys() & recipe.sets_arguments:
        raise InputError(f"The {name} recipe sets the environment's {min(own)} itself.")
    values = {key: anchored(v) if key in PATH_SETTINGS else v for key, v in table["settings"].items()}
    refuse_unstored(
        arguments | {key: values.get(key) for key in ("advantage", "loss", "agent", "suite_args")}
    )
    for value in filter(is_server, [*arguments.values(), *values.values()]):
        load(value)  # An address that holds a key is refused before config.toml is written.
    setup = Setup(_anchored_env(env), anchored(table.get("model", recipe.model)), with_anchors(arguments))
    if recipe.check:
        recipe.check(setup)

    kind = recipe.settings
    if launch.resuming:  # Its values may be an earlier release's defaults, which are not refused as unused.
        kind = kind.with_defaults({k: v for k, v in launch.saved["settings"].items() if v is not None})
    elif recipe.defaults:
        kind.refuse_unknown(values)  # At once, since the defaults may have to look at the model.
        kind = kind.with_defaults(recipe.defaults(setup))
    config = Config(name, setup.env, setup.model, dict(setup.env_args), kind.parse(values))
    launch.refuse_changes(
        config.as_table() | {"settings": config.settings.stored()}, kind, _MAY_CHANGE_ON_RESUME
    )
    return config


def _anchored_env(env: EnvSource) -> EnvSource:
    """With its path in full, so that the run resumes in any directory. A sequence has commas between."""
    if not isinstance(env, str) or env in gym.registry:
        return env
    if "," not in env or os.path.exists(env.rpartition(":")[0]):  # noqa: PTH110 - it takes any text
        return env if env == "drawn" else str(anchored(env))  # igsp's word, though a folder may bear it
    names = [name.strip() for name in env.split(",")]
    return ",".join(name if "," in anchored(name) else str(_anchored_env(name)) for name in names)


def _count_parameters(model: str) -> int:
    """From its config alone, with no weight downloaded. 0 for anything but a plain language model."""
    import torch
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM

    from spicegym.llm.local.loading import base_of_adapter, explaining_failure

    name = base_of_adapter(model) or model
    with explaining_failure(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            return 0
        with torch.device("meta"):
            return int(AutoModelForCausalLM.from_config(config).num_parameters())
