"""Episodes as a run's files hold them, and the one reader of its logs. `Episode.record` writes a line."""

import contextlib
import itertools
import json
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import BaseModel, FiniteFloat, ValidationError

from spicegym.episode import Episode, Group, ProgramRun, Turn
from spicegym.errors import InputError, check_format
from spicegym.model import Tokens, ToolCall, Usage
from spicegym.tasks.files import decode

_Record = TypeVar("_Record", bound=BaseModel)
_GROUP_FORMAT = 1
_GROUP_FIELDS = ("group", "role", "task", "seed", "last_observation", "truncated", "info", "hidden", "tools")
_OPTIONAL_FIELDS = ("tool_manual", "split", "source", "task_key")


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
    program: ProgramRun | None = None

    def as_episode(self, split: str | None = None) -> Episode:
        """`split` is the run's, for a line that names none."""
        turns, info = [turn.as_turn() for turn in self.turns], {**self.info, "success": bool(self.success)}
        ending = self.last_observation, self.truncated, info, self.error
        origin: dict[str, Any] = {
            "split": self.split or split,
            "source": self.source,
            "task_key": self.task_key,
        }
        return Episode(
            self.group, self.role, self.task, self.seed, turns, *ending, **origin, program=self.program
        )


def pack_group(group: Group) -> dict[str, Any]:
    """A line for episodes that a later stage learns from, with their token ids and hidden text.

    A prompt is kept as the number of ids that it shares with the turn before it, and the rest.
    """
    episodes = []
    before: tuple[int, ...] = ()
    for episode in group:
        turns = [turn.record() for turn in episode.turns]
        for entry, turn in zip(turns, episode.turns, strict=True):
            if tokens := turn.tokens:
                shared = sum(itertools.takewhile(bool, map(operator.eq, before, tokens.prompt)))
                entry["ids"] = {"shared": shared, "prompt": tokens.prompt[shared:], "reply": tokens.reply}
                entry["drawn"] = {key: getattr(tokens, key) for key in ("logprobs", "temperature", "version")}
                before = tokens.prompt + tokens.reply
        optional = {key: value for key in _OPTIONAL_FIELDS if (value := getattr(episode, key))}
        episodes.append({key: getattr(episode, key) for key in _GROUP_FIELDS} | {"turns": turns} | optional)
    return {"format": _GROUP_FORMAT, "episodes": episodes}


def unpack_group(line: Mapping[str, Any], where: str, sampler: str, version: int | None = None) -> Group:
    """As the model `sampler` drew it or, given a `version`, as if those weights had just written its ids."""
    group = []
    before: tuple[int, ...] = ()
    try:
        check_format(where, line["format"], _GROUP_FORMAT)
        for record in line["episodes"]:
            keys = (*_GROUP_FIELDS, *record.keys() & _OPTIONAL_FIELDS)
            group.append(Episode(**{key: record[key] for key in keys}))
            for entry in record["turns"]:
                tokens = None
                if ids := entry.get("ids"):
                    prompt, reply = (*before[: ids["shared"]], *ids["prompt"]), tuple(ids["reply"])
                    tokens, before = Tokens(prompt, reply, (), 1.0, version or 0, sampler), prompt + reply
                    if version is None:
                        drawn = entry["drawn"] | {"logprobs": tuple(entry["drawn"]["logprobs"])}
                        tokens = replace(tokens, **drawn)
                group[-1].turns.append(replace(validated(SavedTurn, entry, where).as_turn(), tokens=tokens))
    except (LookupError, TypeError, OverflowError) as error:
        raise _damaged(where, repr(error)) from error
    return group


def read_records(path: Path, *, whole: bool = False) -> Iterator[tuple[dict[str, Any], str]]:
    """Each line with its place. Unless it must be `whole`, a log may be missing, or have half a last line."""
    if not whole and not path.exists():
        return
    with _opened(path) as lines:
        for number, line in enumerate(lines, 1):
            where = f"{path}, line {number}"
            try:
                record = _parsed(line, where)
            except InputError:
                if not (whole or line.endswith("\n")):
                    return  # The rest of it may have been written by now, and is no line.
                if line.isspace():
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
