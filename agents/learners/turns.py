"""An episode's turns as a model sees them."""

from collections.abc import Iterator
from dataclasses import replace

from spicegym.episodes import Episode
from spicegym.llm.local.model import LocalModel
from spicegym.model import Message, Reply, Request, Sampling, Tokens


def requests_of(episode: Episode, default: Sampling) -> Iterator[Request]:
    """What the agent was asked at each turn."""
    messages: list[Message] = []
    previous = None
    for turn in episode.turns:
        messages.append({"role": "user", "content": turn.observation})
        yield Request(tuple(messages), episode.sampling or default, 0, episode.tools, previous)
        messages.append({"role": "assistant", "content": turn.action})
        previous = Reply(turn.action, turn.cut_off, turn.tokens)


def encoded(model: LocalModel, request: Request, text: str, cut_off: bool) -> Tokens:
    """A reply that `model` did not draw, in its ids."""
    prompt = model.chat.prompt(replace(request, previous=None))
    reply = model.chat.reply_ids(text)
    wanted = max(1, len(reply) - cut_off)  # A reply that was cut off never chose to end.
    room = model.chat.room(prompt, request.sampling.max_context, wanted)
    return Tokens(prompt, reply[:room], (), 1.0, model.version, sampler="")


def turn_tokens(model: LocalModel, episode: Episode) -> list[Tokens]:
    """The sampled ids where this model drew them. Anyone else's text is encoded."""
    return [
        replace(turn.tokens, temperature=1.0)
        if turn.tokens and turn.tokens.sampler == model.identity
        else encoded(model, request, turn.action, turn.cut_off)
        for turn, request in zip(episode.turns, requests_of(episode, model.sampling), strict=True)
    ]
