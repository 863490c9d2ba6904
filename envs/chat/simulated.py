"""The bundled log. No person and no model wrote it: scripted users ask about the bundled articles.

Half of them like lists and half like prose. The assistant quotes the article in either form at random.
"""

import functools
import re
from collections.abc import Sequence
from random import Random

from spicegym.corpus import open_corpus
from spicegym.envs.chat.exchanges import Exchange, exchanges_of
from spicegym.envs.factuality.checker import Checker, Reader
from spicegym.envs.factuality.tasks import Question
from spicegym.envs.retrieval.library import open_library, title_of
from spicegym.envs.spice.sources import ARTICLES
from spicegym.model import in_turns
from spicegym.tasks.chats import Conversation
from spicegym.text import sentences

_USERS = {"train": 60, "test": 40}
_CONVERSATIONS = 3
_REQUESTS = ("Tell me about {}.", "Give me some facts about {}.", "What should I know about {}?")
_COMPLAINTS = {
    "list": (
        "Please use a bulleted list.",
        "I prefer bullet points, one fact on each line.",
        "Give me a numbered list instead.",
    ),
    "prose": (
        "Please write it as a paragraph.",
        "I prefer plain prose, in whole sentences.",
        "Give me one paragraph instead.",
    ),
}
# Each unseen user has words of their own for asking and for complaining. They like lists and prose in turn.
_UNSEEN_USERS = (
    ("Brief me on {}.", "Too dense. Break such things into bullets."),
    ("I am curious about {}.", "Too choppy. I only read connected prose."),
    ("Fill me in on {}, would you?", "Too hard to skim. A list suits me better."),
    ("Explain {} to a newcomer.", "No bullets, ever. Running text, please."),
    ("Topic for today: {}.", "No paragraphs for me. One dash for each point."),
    ("Sum up {} for me.", "Too much like a slide. I cannot stand a list."),
    ("Why does anyone care about {}?", "Rewrite it point by point, as a list."),
    ("Introduce me to {}.", "Rewrite it so that it flows, without a list."),
)
_UNSEEN_CONVERSATIONS = 11
_THANKS = ("Thanks.", "Good, thank you.", "That helps.")
_ITEM = re.compile(r"^ *(?:[-*•]|\d{1,2}[.)]) +\S", re.MULTILINE)


@functools.cache
def simulated_exchanges(split: str) -> Sequence[Exchange]:
    """The splits share no user and no article. A user's first conversation is only history."""
    if split == "all":
        return [*simulated_exchanges("train"), *simulated_exchanges("test")]
    rng, log, is_unseen = Random(split), [], split == "unseen"
    articles = _articles("test" if is_unseen else split)
    for user in range(len(_UNSEEN_USERS) if is_unseen else _USERS[split]):
        liked = ("list", "prose")[user % 2]
        requests, complaints = zip(_UNSEEN_USERS[user]) if is_unseen else (_REQUESTS, _COMPLAINTS[liked])
        topics = rng.sample(sorted(articles), _UNSEEN_CONVERSATIONS if is_unseen else _CONVERSATIONS)
        for number, topic in enumerate(topics):
            pleases = number > 0 and rng.random() < 0.5
            marker = "- " if (liked == "list") == pleases else ""
            facts = [marker + fact for fact in sentences(articles[topic])[:2]]
            said = (
                rng.choice(requests).format(topic),
                ("\n" if marker else " ").join(facts),
                rng.choice(_THANKS if pleases else complaints),
            )
            log.append(Conversation(tuple(in_turns(*said)), f"{liked} {split} {user}", None, topic))
    return [exchange for exchange in exchanges_of(log, "all") if exchange.earlier]


def is_in_form(exchange: Exchange, reply: str) -> bool:
    """A list for a user who likes lists, and prose for one who does not."""
    likes_lists = exchange.conversation.user.startswith("list")
    return bool(reply.strip()) and bool(_ITEM.search(reply)) == likes_lists


class Taste:
    """A user's form is a rule. Whether a reply says true things on the topic is for `reader` to find."""

    def __init__(self, reader: Reader) -> None:
        self._checker = Checker(open_library(open_corpus(ARTICLES), "all", None), reader)

    async def score(self, exchange: Exchange, reply: str) -> float:
        """In the user's form, 1 if half of its claims count, and less in proportion."""
        conversation, passages = exchange.conversation, self._checker.library.passages
        if not is_in_form(exchange, reply):
            return 0.0
        topic = frozenset(
            n for n, each in enumerate(passages) if title_of(each.document) == conversation.where
        )
        tally = await self._checker.tally(Question(conversation.messages[0]["content"], "", topic), reply, 0)
        return min(1.0, 2 * tally.counted / max(1, tally.claims))


@functools.cache
def _articles(split: str) -> dict[str, str]:
    articles: dict[str, str] = {}
    for passage in open_corpus(ARTICLES).passages(split):
        title = title_of(passage.document)
        articles[title] = f"{articles.get(title, '')} {passage.text}".strip()
    return articles
