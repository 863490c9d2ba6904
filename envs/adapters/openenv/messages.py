"""What a client may send. Nothing else in a message reaches an environment."""

import json
from dataclasses import dataclass
from typing import Any

from spicegym.arguments import check_whole
from spicegym.errors import InputError

_LARGEST_SEED = 2**64 - 1
_LONGEST_EPISODE_ID = 255


class ClientError(Exception):
    """Its message goes to the client, so it never quotes an environment."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.reply = {"type": "error", "data": {"message": message, "code": code}}


@dataclass(frozen=True)
class Reset:
    seed: int | None
    task: int | None
    episode_id: str | None


@dataclass(frozen=True)
class Act:
    text: str


class State:
    pass


class Close:
    pass


def read_message(raw: str | bytes, last_task: int | None) -> Reset | Act | State | Close:
    """`last_task` is None if the environment offers no choice of task."""
    try:
        message = json.loads(raw)
    except (ValueError, RecursionError):
        raise ClientError("INVALID_JSON", "A message must be JSON.") from None
    kind = message.get("type") if isinstance(message, dict) else None
    try:
        match kind:
            case "reset":
                return _reset(_data(message, "seed", "task", "episode_id"), last_task)
            case "step":
                return _act(_data(message, "text", "metadata"))  # OpenEnv's typed actions all have metadata.
            case "state":
                return State()
            case "close":
                return Close()
    except InputError as error:
        raise ClientError("VALIDATION_ERROR", f"{error!s:.300}") from None
    raise ClientError("UNKNOWN_TYPE", "A message is an object whose type is reset, step, state or close.")


def _data(message: dict[str, Any], *allowed: str) -> dict[str, Any]:
    data = message.get("data", {})
    if not isinstance(data, dict) or not data.keys() <= set(allowed):
        raise InputError(f"The data of a {message['type']} is an object with only: {', '.join(allowed)}.")
    return data


def _reset(data: dict[str, Any], last_task: int | None) -> Reset:
    seed, task, name = data.get("seed"), data.get("task"), data.get("episode_id")
    if task is not None and last_task is None:
        raise InputError("This environment has no numbered tasks. Choose an episode by its seed.")
    if name is not None and not (isinstance(name, str) and len(name) <= _LONGEST_EPISODE_ID):
        raise InputError(f"episode_id must be text of at most {_LONGEST_EPISODE_ID} characters.")
    return Reset(
        None if seed is None else check_whole("seed", seed, least=0, most=_LARGEST_SEED),
        None if task is None else check_whole("task", task, least=0, most=last_task),
        name,
    )


def _act(data: dict[str, Any]) -> Act:
    if not isinstance(data.get("text"), str):
        raise InputError('An action is {"text": "..."}.')
    return Act(data["text"])
