"""Taking personal details out of a log, before a model or a run's folder gets them."""

import re
from dataclasses import replace

from spicegym.envs.chat.exchanges import Exchange
from spicegym.llm.hub import ask, open_model, require_torch
from spicegym.tasks.chats import Conversation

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
        self._find = open_model("spicegym.llm.local.names:NameFinder", "mask", _NAMES, _NAMES)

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
