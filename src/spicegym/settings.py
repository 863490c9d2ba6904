"""The settings of every run, and how they are checked."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from spicegym.errors import InputError, unknown_name
from spicegym.model import Sampling

_Stops = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        for key in values:
            if key not in cls.model_fields:
                raise unknown_name("setting", key, cls.model_fields)
        # The command line reads the word as None, even where it is one of a setting's choices.
        words = {key: "none" for key, value in values.items() if value is None and cls._takes_word_none(key)}
        try:
            return cls.model_validate({**values, **words})
        except ValidationError as error:
            first = error.errors()[0]
            if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
                raise cause from None
            name = first["loc"][0]
            raise InputError(f"The setting {name} cannot be {first['input']!r}. {first['msg']}.") from None

    @classmethod
    def _takes_word_none(cls, key: str) -> bool:
        return "none" in get_args(cls.model_fields[key].annotation)

    def stored(self) -> dict[str, Any]:
        """For config.toml. TOML has no None, so one is left out where it is the default anyway."""
        fields = type(self).model_fields
        return {k: v for k, v in self.model_dump().items() if v is not None or fields[k].default is not None}

    def refuse_unused(self, names: Iterable[str], reason: str) -> None:
        """A setting that does nothing could make a control the same as its method."""
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].get_default(call_default_factory=True):
                raise InputError(f"The setting {name} would do nothing: {reason}")

    def part(self, kind: "type[Settings]") -> dict[str, Any]:
        """Those of these settings that `kind` has too."""
        return {key: getattr(self, key) for key in kind.model_fields}


class SamplingSettings(Settings):
    """How replies are drawn, by a run's agent or by a second role."""

    max_new_tokens: int = Field(512, ge=1)
    temperature: float = Field(1.0, ge=0)
    system_prompt: str | None = None
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    stop: _Stops = Field(default_factory=list)
    max_context: int | None = Field(None, ge=2)
    top_p: float = Field(1.0, gt=0, le=1)
    reasoning_effort: str | None = None
    extra_body: dict[str, Any] = Field(default_factory=dict)

    def sampling(self) -> Sampling:
        return replace(Sampling(**self.part(SamplingSettings)), stop=tuple(self.stop))


class PlaySettings(SamplingSettings):
    """How episodes are played."""

    seed: int = 0
    concurrency: int = Field(128, ge=1)
    retries: int = Field(2, ge=0)
    step_timeout: float = Field(1800.0, gt=0)
    max_error_rate: float = Field(0.5, ge=0, lt=1)
    ray: str | None = None

    def for_runner(self, **changes: Any) -> dict[str, Any]:
        """The part of a run's settings that a `Runner` takes."""
        return self.part(PlaySettings) | changes
