"""An episode's turns as a model sees them."""

from collections.abc import Iterator
from dataclasses import replace

from spicegym.episode import Episode
from spicegym.llm.local.model import LocalModel
from spicegym.model import Message, Reply, Request, Sampling, Tokens, following


def requests_of(episode: Episode, default: Sampling) -> Iterator[Request]:
    """What the agent was asked at each turn."""
    messages: list[Message] = []
    previous, results = None, tuple[str, ...]()
    for turn in episode.turns:
        messages += following(previous, turn.observation, results)
        sampling = episode.sampling or default
        yield Request(tuple(messages), sampling, 0, episode.tools, previous, tool_manual=episode.tool_manual)
        previous, results = turn.reply, turn.tool_results


def encoded(model: LocalModel, request: Request, reply: Reply) -> Tokens:
    """A reply that `model` did not draw, in its ids."""
    prompt = model.chat.prompt(replace(request, previous=None))
    ids = model.chat.written_ids(request, reply)
    wanted = max(1, len(ids) - reply.cut_off)  # A reply that was cut off never chose to end.
    room = model.chat.room(prompt, request.sampling.max_context, wanted)
    return Tokens(prompt, ids[:room], (), 1.0, model.version, sampler="")


def turn_tokens(model: LocalModel, episode: Episode) -> list[Tokens]:
    """The sampled ids where this model drew them. Anyone else's text is encoded."""
    return [
        replace(turn.tokens, temperature=1.0)
        if turn.tokens and turn.tokens.sampler == model.identity
        else encoded(model, request, turn.reply)
        for turn, request in zip(episode.turns, requests_of(episode, model.sampling), strict=True)
    ]
