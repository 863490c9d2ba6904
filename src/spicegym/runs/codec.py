"""Reading a run's logs back."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import BaseModel, FiniteFloat, ValidationError

from spicegym.episode import Episode
from spicegym.episode import Turn
from spicegym.errors import InputError
from spicegym.model import ToolCall, Usage
from spicegym.tasks.files import decode

_Record = TypeVar("_Record", bound=BaseModel)


class SavedTurn(BaseModel):
    observation: str
    action: str
    reward: FiniteFloat
    cut_off: bool = False
    prompt_tokens: int | None = None
    sampled_tokens: int | None = None
    text: str | None = None
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_results: tuple[str, ...] = ()

    def as_turn(self) -> Turn:
        prompt, sampled = self.prompt_tokens, self.sampled_tokens
        usage = None if prompt is None or sampled is None else Usage(prompt, sampled)
        parts = {key: getattr(self, key) for key in ("text", "thinking", "tool_calls", "tool_results")}
        return Turn(self.observation, self.action, self.reward, self.cut_off, usage=usage, **parts)


class SavedEpisode(BaseModel):
    group: str
    sample: int = 0
    role: str
    task: int | None
    seed: int
    turns: list[SavedTurn]
    last_observation: str
    success: bool | None
    truncated: bool
    info: dict[str, Any]
    error: str | None
    split: str | None = None
    source: str = ""
    task_key: int | None = None

    def as_episode(self, split: str | None = None) -> Episode:
        """`split` is the run's, for a line that names none."""
        turns, info = [turn.as_turn() for turn in self.turns], {**self.info, "success": bool(self.success)}
        ending = self.last_observation, self.truncated, info, self.error
        origin: dict[str, Any] = {
            "split": self.split or split,
            "source": self.source,
            "task_key": self.task_key,
        }
        return Episode(self.group, self.role, self.task, self.seed, turns, *ending, **origin)


def read_records(path: Path) -> Iterator[tuple[dict[str, Any], str]]:
    """Each line with its place. A run that is going, or was killed, may have no log, or half a last line."""
    if not path.exists():
        return
    with _opened(path) as lines:
        for number, line in enumerate(lines, 1):
            where = f"{path}, line {number}"
            try:
                record = _parsed(line, where)
            except InputError:
                if line.isspace() or not line.endswith("\n"):
                    continue
                raise
            yield record, where


def read_record(path: Path, kind: type[_Record]) -> _Record:
    with _opened(path) as text:
        return validated(kind, _parsed(text.read(), str(path)), str(path))


def validated(kind: type[_Record], record: Mapping[str, Any], where: str) -> _Record:
    try:
        return kind.model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first["loc"] else "not a JSON object"
        raise _damaged(where, cause) from None


def _parsed(text: str, where: str) -> Any:
    try:
        # Not pydantic's own JSON reader, which refuses the lone surrogates that a reply may hold.
        return json.loads(text)
    except (ValueError, RecursionError):
        raise _damaged(where, "not valid JSON") from None


def _damaged(where: str, cause: str) -> InputError:
    return InputError(f"{where} is damaged ({cause}). Mend or remove it.")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[str]]:
    try:
        with path.open("rb") as file:
            yield decode(file, str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
