"""From typed Python functions to tools: a line of manual, a JSON schema and checked arguments."""

import functools
import inspect
import json
import re
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from spicegym.arguments import is_shallow
from spicegym.containers import ToolError
from spicegym.errors import InfrastructureError, InputError

State = Annotated[dict[str, Any], "the episode's state"]
"""A first parameter of this type is filled in by the environment, and is not shown to the agent."""

MAX_ARGUMENTS_LENGTH, MAX_ARGUMENTS_DEPTH = 20_000, 20
_STRICTNESS = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
_MODULE_PREFIX = re.compile(r"'[^']*'|\b(?:[A-Za-z_]\w*\.|<locals>\.)+")


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.name: str = getattr(function, "__name__", "")
        if not callable(function) or not self.name.isidentifier() or inspect.iscoroutinefunction(function):
            raise InputError(f"A tool is a plain function with a name, not {function!r:.80}.")
        self._function = function
        parameters = _typed_parameters(function)
        self._takes_state = bool(parameters) and parameters[0].annotation == State
        self._signature = inspect.Signature(parameters[1:] if self._takes_state else parameters)
        self.description = " ".join((inspect.getdoc(function) or "").split())
        # Fields are numbered, so that a parameter may be called "json" or "schema".
        fields: dict[str, Any] = {
            f"field_{i}": (p.annotation, Field(... if p.default is p.empty else p.default, alias=p.name))
            for i, p in enumerate(self._signature.parameters.values())
        }
        try:
            self._model: type[BaseModel] = create_model(self.name, __config__=_STRICTNESS, **fields)
            self._parameters = self._model.model_json_schema(schema_generator=_Untitled)
        except PydanticUserError as error:
            raise InputError(f"The tool {self.name} has a parameter whose type JSON cannot carry.") from error
        self._parameters.pop("title")

    @functools.cached_property
    def manual(self) -> str:
        bare = [
            p.replace(annotation=getattr(p.annotation, "__origin__", None))
            if hasattr(p.annotation, "__metadata__")
            else p
            for p in self._signature.parameters.values()
        ]
        shown = _MODULE_PREFIX.sub(lambda m: m[0] if m[0][0] == "'" else "", str(inspect.Signature(bare)))
        return f"{self.name}{shown}: {self.description}".removesuffix(": ")

    @property
    def schema(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self._parameters}
        return {"type": "function", "function": function}

    def choices(self, parameter: str) -> list[Any]:
        """The values of a parameter that is a `Literal`."""
        return list(self._parameters["properties"][parameter].get("enum", ()))

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name, as JSON's types."""
        try:
            text = json.dumps(self._signature.bind(*args, **kwargs).arguments, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise ToolError(f"{self.name}: {error!s:.200}") from None
        if len(text) > MAX_ARGUMENTS_LENGTH:
            raise ToolError(f"{self.name}: the arguments are over {MAX_ARGUMENTS_LENGTH:,} characters.")
        if not is_shallow(arguments := json.loads(text), MAX_ARGUMENTS_DEPTH):
            raise ToolError(f"{self.name}: the arguments are nested too deeply.")
        return dict(arguments)

    def call(self, state: dict[str, Any], arguments: Mapping[str, Any]) -> Any:
        """The result as plain data, which shares nothing with the state."""
        try:
            fields = self._model.model_validate(arguments)
        except ValidationError as error:
            first = error.errors()[0]
            raise ToolError(f"{self.name}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
        checked = {name: value for name, (_, value) in zip(self._signature.parameters, fields, strict=True)}
        try:
            result = self._function(state, **checked) if self._takes_state else self._function(**checked)
            return json.loads(json.dumps(result, default=_plain, allow_nan=False))
        except (ToolError, InfrastructureError):
            raise
        except Exception as error:
            if _is_callers_fault(error, arguments):
                raise ToolError(f"{self.name}: {type(error).__name__}: {error!s:.200}") from None
            raise InfrastructureError(f"The tool {self.name} raised {error!r:.200}") from error


tool_of = functools.lru_cache(maxsize=512)(Tool)


def _plain(value: object) -> Any:
    return value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value, fallback=str)


def _typed_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    name = function.__name__
    try:
        hints = get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters.values()
    except (NameError, TypeError, ValueError) as error:
        raise InputError(f"The types of the tool {name} cannot be read: {error}.") from None
    for place, parameter in enumerate(parameters):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InputError(f"The tool {name} takes {parameter}. Give each parameter a name of its own.")
        if parameter.name not in hints:
            raise InputError(
                f"The tool {name} needs a type for {parameter.name}, as in {parameter.name}: str."
            )
        if place and hints[parameter.name] == State:
            raise InputError(f"The tool {name} must take its State first.")
    return [parameter.replace(annotation=hints[parameter.name]) for parameter in parameters]


# What a function raises when it is given an id that does not exist, a zero to divide by, and the like.
_BAD_INPUT = (
    *(ValueError, LookupError, ArithmeticError, TypeError, RecursionError),
    *(AssertionError, SyntaxError, re.error),
)
_BAD_PATH = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
# Every database driver has classes of these names (PEP 249), and their OperationalError is the server's.
_BAD_SQL = {"ProgrammingError", "IntegrityError", "DataError", "NotSupportedError"}
# SQLite's OperationalError is both a typo and a full disk, so its code decides.
_BAD_SQLITE = {
    *(sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH),
    *(sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_RANGE, sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY),
}
_BAD_CONNECTION = re.compile("closed|thread")
_BAD_REQUEST = (400, 404, 409, 422)


def _is_callers_fault(error: BaseException, arguments: Mapping[str, Any]) -> bool:
    """Whether the agent is to blame for what a tool raised, and so is told and scored.

    pandas and SQLAlchemy raise their own errors from a driver's, so the cause may decide.
    """
    given = json.dumps(list(arguments.values()), ensure_ascii=False)
    if isinstance(error.__cause__, sqlite3.Error):
        return _is_callers_fault(error.__cause__, arguments)
    if isinstance(error, sqlite3.Error):
        code = getattr(error, "sqlite_errorcode", None)
        return not _BAD_CONNECTION.search(str(error)) if code is None else code & 0xFF in _BAD_SQLITE
    if isinstance(error, _BAD_PATH):  # Unless it is a file of the tool's own.
        return isinstance(error.filename, str) and _names(Path(error.filename), given)
    if isinstance(error, NameError | AttributeError):  # Unless it is a slip in the tool's own code.
        return bool(error.name and re.search(rf"\b{re.escape(error.name)}\b", given))
    if getattr(getattr(error, "response", None), "status_code", None) in _BAD_REQUEST:
        return True
    if _BAD_SQL.intersection(kind.__name__ for kind in type(error).__mro__):
        return True
    # Some network errors, such as a bad certificate, are a ValueError as well as an OSError.
    return isinstance(error, _BAD_INPUT) and not isinstance(error, OSError)


def _names(path: Path, given: str) -> bool:
    return bool(path.stem) and bool(re.search(rf'(?<![^"/]){re.escape(path.stem)}(?![^"./])', given))
