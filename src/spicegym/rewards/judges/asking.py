"""Asking a model for its most likely reply."""

from spicegym.model import Model, Reply, Request, in_turns


async def greedy_reply(model: Model, prompt: str, seed: int) -> Reply:
    return await model.reply(Request(in_turns(prompt), model.sampling.at(0.0), seed))
