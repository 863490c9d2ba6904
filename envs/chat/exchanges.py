"""A log's replies, each with what came before it and what the user said next, and their masking.

Personal details are masked before a model or a run's folder gets them.
"""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from spicegym.episode import HELD_OUT
from spicegym.errors import InputError
from spicegym.llm.small_models import ask, open_model, require_torch
from spicegym.model import Message
from spicegym.tasks import pick_split
from spicegym.tasks.chats import Conversation, read_conversations
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed

_log = logging.getLogger("spicegym")
_REMEMBERED = 10


@dataclass(frozen=True)
class Exchange:
    conversation: Conversation
    position: int
    """Which message the reply is."""
    user: int
    """Users are numbered, so that no id or address reaches a run's files."""
    earlier: Sequence[Conversation]
    """The user's latest conversations that ended before this one began."""

    @property
    def reply(self) -> str:
        return str(self.conversation.messages[self.position]["content"])

    @property
    def follow_up(self) -> str:
        return "".join(
            m["content"] for m in self.conversation.messages[self.position + 1 : self.position + 2]
        )

    def context(self, persona: str) -> list[Message]:
        """The persona opens the user's first message, since not every chat template has a system role."""
        messages = list(self.conversation.messages[: self.position])
        first = int(messages[0]["role"] == "system")
        if persona:
            content = f"About this user: {persona}\n\n{messages[first]['content']}"
            messages[first] = {"role": "user", "content": content}
        return messages


@shared_until_changed
def read_exchanges(source: Source, columns: ColumnNames, split: str) -> Sequence[Exchange]:
    conversations = read_conversations(source, columns)
    if split not in HELD_OUT and not any(conversation.user for conversation in conversations):
        _log.warning(
            f'{source} names no users, so there are no personas. Name them with columns="user=NAME".'
        )
    return exchanges_of(conversations, split)


def exchanges_of(conversations: Sequence[Conversation], split: str) -> list[Exchange]:
    """The splits share no user. Nameless conversations that open alike count as one user's."""
    users: dict[str, list[Conversation]] = {}
    for conversation in conversations:
        users.setdefault(conversation.user or _opening(conversation), []).append(conversation)
    chosen = pick_split(list(enumerate(users)), split, key=lambda entry: entry[1])
    return [exchange for number, user in chosen for exchange in _of_user(number, users[user])]


def _of_user(user: int, conversations: list[Conversation]) -> Iterator[Exchange]:
    conversations = _without_copies(conversations)
    undated = [conversation for conversation in conversations if conversation.times is None]
    if undated and len(undated) < len(conversations) and undated[0].user:
        raise InputError(
            f"{undated[0].where}: there is no time, though this user's other conversations have one. "
            'Add it, or go by file order with columns="time=".'
        )
    conversations.sort(key=lambda conversation: conversation.times or ())
    for number, now in enumerate(conversations):
        before = (conversations[n] for n in reversed(range(number if now.user else 0)))
        earlier = list(itertools.islice((each for each in before if _precedes(each, now)), _REMEMBERED))[::-1]
        for position, message in enumerate(now.messages):
            if message["role"] == "assistant":
                yield Exchange(now, position, user, earlier)


def _precedes(then: Conversation, now: Conversation) -> bool:
    """Another try at the same request would leak the feedback that is being learned from."""
    has_ended = not (then.times and now.times) or then.times[1] < now.times[0]
    return has_ended and _opening(then) != _opening(now)


def _without_copies(conversations: list[Conversation]) -> list[Conversation]:
    """A log of requests holds a conversation again at each turn. Only the longest is kept."""
    said = [[message["content"] for message in conversation.messages] for conversation in conversations]
    order = sorted(range(len(said)), key=lambda n: (said[n], -n))
    copies = {n for n, after in itertools.pairwise(order) if said[after][: len(said[n])] == said[n]}
    return [conversation for n, conversation in enumerate(conversations) if n not in copies]


def _opening(conversation: Conversation) -> str:
    first = next(message["content"] for message in conversation.messages if message["role"] == "user")
    return " ".join(first.lower().split())


_NAMES = "dslim/bert-base-NER-uncased"
"""Uncased, since people often type names in lower case."""
_PRIVATE = re.compile(
    r"(?<!\S)[^\s@]+@\S+|(?:https?://|www\.)\S+|\+?\d(?:[ ()./-]{0,2}\d){5,}"
    r"|(?<![\w-])(?=[\w-]*\d)[\w-]{20,}"
    r"|\b\d{1,5}\w? (?:[A-Z]\w{1,20} ){1,3}"
    r"(?i:street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|court|place|way|square|terrace)\b"
    r"|(?i:(?<=password is )|(?<=password: ))\S+"
)
_WORD = re.compile(r"\w+")


def masked(text: str) -> str:
    """Without what has a form that a rule can tell: addresses, long numbers and keys."""
    return _PRIVATE.sub("[removed]", text)


class Masker:
    """It also takes out people's names, which a model finds."""

    def __init__(self) -> None:
        require_torch("Masking the names in a log", "mask=false")
        self._find = open_model("spicegym.llm.local.small_models:NameFinder", "mask", _NAMES, _NAMES)

    async def exchange(self, exchange: Exchange) -> Exchange:
        """A name that is found in one message is masked in all of them."""
        conversations, names = [exchange.conversation, *exchange.earlier], set[str]()
        for text in (message["content"] for each in conversations for message in each.messages):
            names |= await ask(f"The model {_NAMES}", self._find, masked(text))
        now, *earlier = (_without(names, each) for each in conversations)
        return replace(exchange, conversation=now, earlier=earlier)


def _without(names: set[str], conversation: Conversation) -> Conversation:
    def hidden(text: str) -> str:
        text = _WORD.sub(lambda word: "[name]" if word[0] in names and word[0][1:] else word[0], masked(text))
        return re.sub(r"\[name\](?:[ -]\[name\])+", "[name]", text)

    messages = tuple({**message, "content": hidden(message["content"])} for message in conversation.messages)
    return replace(conversation, messages=messages)
