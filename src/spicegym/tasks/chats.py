"""Reading chat logs: OpenAI's messages, ShareGPT, WildChat, or a table with a row for each message."""

import ast
import contextlib
import json
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from spicegym.errors import InputError
from spicegym.model import Message
from spicegym.tasks.columns import Columns, as_text, is_blank
from spicegym.tasks.reader import ColumnNames, Source, source_name, source_rows

_log = logging.getLogger("spicegym")
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter", "customer"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "function_call", "observation", "ipython"), "tool"),
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_DATED_WITH_SLASHES = re.compile(r"^(\d{4})/(\d\d)/(\d\d)")
_LATEST_SECONDS = 1e11
"""Larger counts are of milliseconds, or less."""

_Fields = tuple[dict[str, Any], str]
"""Values by our names for them, and their place."""


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]
    """Perhaps a system message, and then the user and the assistant in turn."""
    user: str
    """Empty if the log does not say."""
    times: tuple[float, float] | None
    """The first and the last that the log gives."""
    where: str


class _ChatColumns(Columns):
    def __init__(self, chosen: ColumnNames) -> None:
        super().__init__(("messages",), ("user", "time", "role", "content", "conversation_id"), chosen)

    def fits(self, header: Iterable[str]) -> bool:
        found = self.find(header)
        return "messages" in found or ("role" in found and "content" in found)

    def require(self, header: Iterable[str], where: str) -> dict[str, str]:
        found = self.find(header := tuple(header))
        is_whole = self.fits(header) and all(name in found for name, column in self.chosen.items() if column)
        return found if is_whole else super().require(header, where)

    def of(self, row: dict[str, Any]) -> dict[str, Any]:
        return {name: row[column] for name, column in self.find(row).items()}


def read_conversations(source: Source, columns: ColumnNames = None) -> list[Conversation]:
    """In file order. Each is read up to its first message that is not plain text, such as a tool call."""
    name, conversations, cut = source_name(source), [], 0
    for (fields, where), entries in _records(name, _ChatColumns(columns)):
        messages, is_whole = _alternating(entries)
        cut += not is_whole
        parts = [(fields, where), *entries]
        users = (_id(own["user"]) for own, _ in parts if not is_blank(own.get("user")))
        times = [_seconds(own["time"], place) for own, place in parts if not is_blank(own.get("time"))]
        if any(message["role"] == "assistant" for message in messages):
            span = (min(times), max(times)) if times else None
            conversations.append(Conversation(tuple(messages), next(users, ""), span, where))
    if not conversations:
        raise InputError(f"{name} holds no conversation in which an assistant replies to a user in text.")
    if cut:
        _log.warning(
            f"{name}: {cut} conversation(s) were read only up to a tool call, file or empty message."
        )
    return conversations


def _records(name: str, columns: _ChatColumns) -> Iterator[tuple[_Fields, list[_Fields]]]:
    """Each conversation's own fields, and its messages'."""
    loose: dict[str, list[_Fields]] = {}
    for row, where in source_rows(name, columns):
        columns.require(row, where)
        fields = columns.of(row)
        if "role" in fields and "content" in fields:
            file = re.sub(r", (?:line|item|row) \d+.*", "", where)
            key = f"{file}/{_id(fields.get('conversation_id', fields.get('messages')))}"
            loose.setdefault(key, []).append((fields, where))
        else:
            yield from _nested(row, where, columns)
    for rows in loose.values():
        for user, entries in _by_user(rows).items():
            if not any(is_blank(fields.get("time")) for fields, _ in entries):
                entries.sort(key=lambda entry: _seconds(entry[0]["time"], entry[1]))
            yield ({"user": user}, entries[0][1]), entries


def _by_user(rows: list[_Fields]) -> dict[str, list[_Fields]]:
    """Users may share a conversation's id. A row that names none of them goes with the row before it."""
    asking = (_id(fields.get("user")) for fields, _ in rows if _role(fields) == "user")
    users: dict[str, list[_Fields]] = {user: [] for user in asking if user} or {"": []}
    entries = next(iter(users.values()))
    for fields, where in rows:
        entries = users.get(_id(fields.get("user")), entries)
        entries.append((fields, where))
    return users


def _role(fields: dict[str, Any]) -> str | None:
    return _ROLES.get(as_text(fields.get("role")).lower())


def _nested(
    row: dict[str, Any], where: str, columns: _ChatColumns
) -> Iterator[tuple[_Fields, list[_Fields]]]:
    fields = columns.of(row)
    items, inner = _as_list(fields["messages"], where), _ChatColumns(None)
    if items and all("messages" in inner.find(item) for item in items):  # Such as one user's conversations.
        for number, item in enumerate(items, 1):
            for (own, place), entries in _nested(item, f"{where}, conversation {number}", inner):
                yield ({"user": fields.get("user")} | own, place), entries
        return
    entries = [(inner.of(item) | _calls(item), f"{where}, message {n}") for n, item in enumerate(items, 1)]
    yield (fields, where), [({"role": "system", "content": as_text(row.get("system"))}, where), *entries]


def _calls(message: dict[str, Any]) -> dict[str, Any]:
    return {"role": "tool"} if message.get("tool_calls") or message.get("function_call") else {}


def _as_list(cell: Any, where: str) -> list[dict[str, Any]]:
    """A table's cell holds JSON, or what pandas wrote for a list."""
    if is_blank(cell):
        return []
    for parse in (json.JSONDecoder(strict=False).decode, _python_literal):
        if isinstance(cell, str):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                cell = parse(cell.strip())
    if not isinstance(cell, list) or not all(isinstance(item, dict) for item in cell):
        raise InputError(
            f'{where}: expected a JSON list of messages, such as [{{"role": "user", "content": "Hi"}}], '
            f"but found {cell!r:.60}."
        )
    return cell


def _python_literal(text: str) -> Any:
    # NumPy parts an array's items by line breaks alone, and writes none inside a string.
    return ast.literal_eval(re.sub(r"\}\n +\{", "}, {", text))


def _alternating(entries: list[_Fields]) -> tuple[list[Message], bool]:
    """The messages, and whether they reach the end. A greeting that nobody asked for is left out."""
    messages: list[Message] = []
    for fields, where in entries:
        if (role := _role(fields)) is None:
            raise InputError(
                f"{where}: the role is {fields.get('role')!r:.40}. Write user, assistant, system or tool."
            )
        text, has_begun = _text(fields.get("content")), any(m["role"] == "user" for m in messages[:2])
        if (role == "system" and (has_begun or not text)) or (role == "assistant" and not has_begun):
            continue
        if role == "tool" or not text:
            return messages, False
        if messages and messages[-1]["role"] == role:
            text = f"{messages.pop()['content']}\n\n{text}"
        messages.append({"role": role, "content": text})
    return messages, True


def _text(content: Any) -> str:
    """Empty if any part is something else, such as an image."""
    if isinstance(content, dict):
        content = content.get("parts", [content])
    if not isinstance(content, list):
        return as_text(content)
    parts: list[Any] = [
        part.get("text", part.get("value"))
        if isinstance(part, dict) and part.get("type", "text") in _TEXT_PARTS
        else part
        for part in content
    ]
    return "\n".join(parts).strip() if all(isinstance(part, str) for part in parts) else ""


def _id(value: Any) -> str:
    """A data frame with a gap in its column writes the id 7 as 7.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", as_text(value))


def _seconds(value: Any, where: str) -> float:
    text = as_text(value)
    if re.fullmatch(r"\d{1,19}(\.\d{1,20})?", text):
        seconds = float(text)
        while seconds > _LATEST_SECONDS:
            seconds /= 1000
        return seconds
    try:
        moment = datetime.fromisoformat(_DATED_WITH_SLASHES.sub(r"\1-\2-\3", text).removesuffix(" UTC"))
    except ValueError:
        raise InputError(
            f"{where}: cannot read the time {text!r:.40}. Write it as 2024-01-31T09:30:00 or in Unix time, "
            'or go by file order with columns="time=".'
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
