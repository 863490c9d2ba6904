"""The models that play a recipe's roles."""

import logging
import os
import time
from collections.abc import Mapping
from typing import Any

from spicegym.agents.curation.settings import SCORER, DataSettings
from spicegym.errors import InfrastructureError
from spicegym.llm.remote.endpoint import RefusedError
from spicegym.llm.scorers import Scorer, load_scorer
from spicegym.llm.settings import ModelSettings
from spicegym.llm.specs import load
from spicegym.model import Model, Reply, Request
from spicegym.retries import retrying

_log = logging.getLogger("spicegym")


class Patient(Model):
    """Waits out an outage of a model that has answered before, so no record loses its earlier replies."""

    def __init__(self, model: Model, settings: DataSettings) -> None:
        self.name, self.sampling = model.name, settings.sampling()
        self._model, self._patience = model, settings.server_patience
        self._answering = self._paused = False

    async def reply(self, request: Request) -> Reply:
        # From the call's start, since a server's client has already waited this long before it fails.
        deadline = time.monotonic() + self._patience

        def waits_out(error: BaseException) -> bool:
            if not isinstance(error, InfrastructureError) or isinstance(error, RefusedError):
                return False
            if time.monotonic() + attempt.next_wait > deadline:
                self._answering = False
            if self._answering and not self._paused:
                _log.warning(f"Paused, for up to {self._patience:g} s. {error}")
                self._paused = True
            return self._answering

        async for attempt in retrying(waits_out, first_pause=0.1, longest_pause=5.0):
            with attempt:
                reply = await self._model.reply(request)
        self._answering = True
        if attempt.num > 1:
            self._paused = False
        return reply


class Scoring(Model):
    """A reward model that replies with a number, so that Ray relays its calls like any model's."""

    def __init__(self, scorer: Scorer) -> None:
        self.name, self._scorer = scorer.name, scorer

    async def reply(self, request: Request) -> Reply:
        prompt, reply = (message["content"] for message in request.messages)
        return Reply(repr(await self._scorer.score(prompt, reply)))


def open_roles(sources: Mapping[str, Any], settings: DataSettings) -> dict[str, Model]:
    """Roles with one source get one model, so that their calls share batches."""
    options, scoring = settings.part(ModelSettings), settings.roles(SCORER)
    opened: dict[object, Model] = {}
    roles = {}
    for role, given in sources.items():
        source = os.fspath(given) if isinstance(given, os.PathLike) else given
        key = (role in scoring, source if isinstance(source, str) else id(source))
        if key not in opened and role in scoring:
            opened[key] = Patient(Scoring(load_scorer(source, **options)), settings)
        elif key not in opened:
            opened[key] = Patient(load(source, **options), settings)
        roles[role] = opened[key]
    return roles
