"""A log's replies, each with what came before it and what the user said next."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spicegym.errors import InputError
from spicegym.model import Message
from spicegym.tasks import pick_split
from spicegym.tasks.chats import Conversation, read_conversations
from spicegym.tasks.sharing import ColumnNames, Source, shared_until_changed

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
    if split != "test" and not any(conversation.user for conversation in conversations):
        _log.warning(
            f'{source} names no users, so there are no personas. Name them with columns="user=NAME".'
        )
    return exchanges_of(conversations, split)


def exchanges_of(conversations: Sequence[Conversation], split: str) -> list[Exchange]:
    """The sides share no user. Nameless conversations that open alike count as one user's."""
    users: dict[str, list[Conversation]] = {}
    for conversation in conversations:
        users.setdefault(conversation.user or _opening(conversation), []).append(conversation)
    side = pick_split(list(enumerate(users)), split, key=lambda entry: entry[1])
    return [exchange for number, user in side for exchange in _of_user(number, users[user])]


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
