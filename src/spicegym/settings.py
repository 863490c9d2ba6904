"""The settings of every run, and how they are checked. A setting's docstring is its line of `--help`."""

import copy
import inspect
import os
import shlex
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    model_validator,
)

from spicegym.errors import InputError, require_extra, unknown_name
from spicegym.model import Sampling

AgentSource = str | Callable[..., Any]
"""A command, or an `async` function."""
_AGENTS_AT_ONCE = 32
_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1", "2>/dev/null", ">/dev/null"}
_Stops = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )
    _replaced_defaults: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def refuse_unknown(cls, names: Iterable[str]) -> None:
        """Raise `InputError` for a name that is no setting."""
        for name in names:
            if name not in cls.model_fields:
                raise unknown_name("setting", name, cls.model_fields)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """These values as settings. A bad one raises `InputError`."""
        cls.refuse_unknown(values)
        # The command line reads the word as None, even where it is one of a setting's choices.
        words = {key: "none" for key, value in values.items() if value is None and cls._takes_word_none(key)}
        try:
            return cls.model_validate({**values, **words})
        except ValidationError as error:
            first = error.errors()[0]
            if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
                raise cause from None
            if not first["loc"]:
                raise InputError(first["msg"].removeprefix("Value error, ")) from None
            if first["type"] == "missing":
                raise InputError(f"The setting {first['loc'][0]} has no default. Give it a value.") from None
            name = first["loc"][0]
            raise InputError(f"The setting {name} cannot be {first['input']!r}. {first['msg']}.") from None

    @classmethod
    def _takes_word_none(cls, key: str) -> bool:
        return "none" in get_args(cls.model_fields[key].annotation)

    @classmethod
    def with_defaults(cls, defaults: Mapping[str, Any]) -> type[Self]:
        """These settings with other defaults, and the same limits."""
        cls.refuse_unknown(defaults)
        fields: dict[str, Any] = {}
        for name, default in defaults.items():
            field = copy.copy(cls.model_fields[name])
            field.default, field.default_factory = default, None
            fields[name] = field.annotation, field
        # It has no source to read docstrings from, and the search for one is slow.
        undocumented = {"use_attribute_docstrings": False}
        kind = create_model(cls.__name__, __base__=cls, __cls_kwargs__=undocumented, **fields)
        kind._replaced_defaults = {name: cls.default_of(name) for name in defaults}
        return kind

    @classmethod
    def default_of(cls, name: str) -> Any:
        return cls.model_fields[name].get_default(call_default_factory=True)

    @classmethod
    def description_of(cls, name: str) -> str:
        """A subclass that only changes a default keeps its base's description."""
        fields = (base.model_fields.get(name) for base in cls.__mro__ if issubclass(base, Settings))
        return next((field.description for field in fields if field and field.description), "")

    def stored(self) -> dict[str, Any]:
        """For config.toml. TOML has no None, so one is left out where it is the default anyway."""
        return {k: v for k, v in self.model_dump().items() if v is not None or self.default_of(k) is not None}

    def refuse_unused(self, names: Iterable[str], reason: str) -> None:
        """Refuse these if they were set: one that does nothing could make a control equal its method."""
        for name in names:
            default = self.default_of(name)
            if getattr(self, name) not in (default, self._replaced_defaults.get(name, default)):
                raise InputError(f"The setting {name} would do nothing: {reason}")

    def part(self, kind: "type[Settings]") -> dict[str, Any]:
        """Those of these settings that `kind` has too."""
        return {key: getattr(self, key) for key in kind.model_fields}


class SamplingSettings(Settings):
    """How replies are drawn, by a run's agent or by a second role."""

    max_new_tokens: int = Field(512, ge=1)
    """The limit on each reply, in tokens."""
    temperature: float = Field(1.0, ge=0)
    """The sampling temperature. 0 is greedy."""
    system_prompt: str | None = None
    """A first message for every conversation."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """For the model's chat template, as in {"enable_thinking": false}."""
    stop: _Stops = Field(default_factory=list)
    """Texts that end a reply."""
    max_context: int | None = Field(None, ge=2)
    """Tokens, by default the model's. A first prompt past it is an error; a later one ends the episode."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Nucleus sampling. Training refuses it, as the learner could not match its probabilities."""
    reasoning_effort: str | None = None
    """How long to think, such as `low`, for an API or a chat template that takes it."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """More fields for a server's chat route, which override ours. They are kept in the run's folder."""

    def sampling(self) -> Sampling:
        return replace(Sampling(**self.part(SamplingSettings)), stop=tuple(self.stop))


class PlaySettings(SamplingSettings):
    """How episodes are played."""

    seed: int = 0
    """Fixes tasks and samples."""
    concurrency: int = Field(128, ge=1)
    """Episodes in flight, each on its own copy of the environment. With an agent command, 32 by default."""
    retries: int = Field(2, ge=0)
    """Further tries of an episode that raises. After them it is an error, with no reward."""
    step_timeout: float = Field(1800.0, gt=0)
    """Seconds for one reset or step. An episode that passes it is an error, and is not retried."""
    max_error_rate: float = Field(0.5, ge=0, lt=1)
    """The run stops once a larger share of one batch of episodes has failed."""
    ray: str | None = None
    """The address of a Ray cluster to play episodes on, or local."""

    def for_runner(self, **changes: Any) -> dict[str, Any]:
        """The part of a run's settings that a `Runner` takes."""
        return self.part(PlaySettings) | changes


class AgentSettings(PlaySettings):
    """For a run that an agent program may play."""

    agent: AgentSource | None = None
    """A command that plays each episode, and calls the model through a gateway."""
    agent_timeout: float = Field(600.0, gt=0)
    """Seconds of an agent's own in an episode. Waiting for the model or the environment does not count."""
    max_model_calls: int = Field(200, ge=1)
    """The most model calls that an agent may make in an episode."""

    def for_runner(self, **changes: Any) -> dict[str, Any]:
        return self.part(AgentSettings) | changes

    def check_agent(self) -> None:
        """Now, and not once a model has been loaded."""
        if self.agent is None:
            return
        require_extra("agents", "An agent program", "mcp", "starlette", "uvicorn")
        if callable(self.agent):
            if not any(map(inspect.iscoroutinefunction, (self.agent, type(self.agent).__call__))):
                raise InputError(
                    "An agent is a command, or an async function: async def run(episode) -> str."
                )
            return
        try:
            words = shlex.split(self.agent) or [""]
        except ValueError as error:
            raise InputError(f"The agent's command cannot be read: {error}.") from None
        if "=" in words[0] or _SHELL_WORDS.intersection(words):
            raise InputError("No shell reads the agent's command. For one, write: sh -c '...'")
        if not shutil.which(os.path.expanduser(words[0])):  # noqa: PTH111 - Path would drop a ./
            raise InputError(
                f'The agent cannot start: {words[0]!r} is no program. Give one, as in "python agent.py".'
            )

    @model_validator(mode="before")
    @classmethod
    def _processes_are_heavy(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"concurrency": _AGENTS_AT_ONCE} | values if isinstance(values.get("agent"), str) else values

    @model_validator(mode="after")
    def _check_agents_limits(self) -> Self:
        if self.agent is None:
            self.refuse_unused(OF_AGENT, "it needs --agent.")
        elif self.ray:
            raise InputError("An agent program runs on this machine, so it cannot go with ray.")
        return self


OF_AGENT = tuple(name for name in AgentSettings.model_fields if name not in PlaySettings.model_fields)
