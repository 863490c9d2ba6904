"""One record's way through a recipe's step, and the models that play the recipe's roles.

A step is an episode, so that the runner can play it, retry it and send it to Ray.
"""

import itertools
import logging
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from spicegym.agents.curation.settings import SCORER, DataSettings
from spicegym.agents.rollout.play import Driver, play
from spicegym.concurrency import Worker, gather
from spicegym.env import Outcome, TextEnv
from spicegym.episode import Episode
from spicegym.errors import ContextOverflowError, InfrastructureError
from spicegym.llm.remote.endpoint import RefusedError
from spicegym.llm.settings import ModelSettings
from spicegym.llm.small_models import Scorer, load_scorer
from spicegym.llm.specs import load
from spicegym.model import Model, Reply, Request, as_utf8, in_turns
from spicegym.retries import retrying
from spicegym.rewards.judges.judge import UnreadableJudgeError
from spicegym.seeds import derive_seed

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


UNJUDGED = "unjudged"
"""Marks a record that fell by its judge's fault, and not its own."""
Record = dict[str, Any]
Examples = Sequence[tuple[str, str]]
"""Earlier prompts with their replies, which show a small model the form that is wanted."""
Step = Callable[[Record, "Work", Any], Awaitable[None]]
"""Adds to a record, given the recipe's settings, or raises `Rejected`."""


class Rejected(Exception):
    """A record falls. `stage` is what the funnel counts it under."""

    def __init__(self, stage: str, reason: str) -> None:
        super().__init__(stage, reason)
        self.stage, self.reason = stage, reason


class Work:
    """The models at one record's service. Their seeds follow from the record and the order of its calls."""

    def __init__(self, roles: Mapping[str, Model], settings: DataSettings, seed: int) -> None:
        self.roles, self._settings = roles, settings
        self._seed, self.calls, self.last_reply = seed, 0, ""

    async def ask(self, role: str, prompt: str, examples: Examples = (), *, greedy: bool = False) -> Reply:
        shown = examples if self._settings.examples else ()
        model = self.roles[role]
        sampling = replace(model.sampling, temperature=0.0) if greedy else model.sampling
        chat = in_turns(*itertools.chain.from_iterable(shown), prompt)
        reply = await model.reply(Request(chat, sampling, self.next_seed()))
        self.last_reply = as_utf8(reply.with_thinking)
        return replace(reply, text=as_utf8(reply.text), written=self.last_reply, tool_calls=())

    async def write(self, role: str, prompt: str, examples: Examples = ()) -> Reply:
        """A reply that the record cannot do without, and so must be whole."""
        reply = await self.ask(role, prompt, examples)
        if reply.cut_off:
            raise Rejected("cut_off", f"The {role} ran past max_new_tokens={self._settings.max_new_tokens}.")
        return reply

    async def sample(self, role: str, prompt: str, examples: Examples, count: int) -> list[Reply]:
        return await gather(self.ask(role, prompt, examples) for _ in range(count))

    async def score(self, role: str, prompt: str, reply: str) -> float:
        scorer = self.roles[role]
        return float(
            (await scorer.reply(Request(in_turns(prompt, reply), scorer.sampling, self.next_seed()))).text
        )

    async def play(self, role: str, env: TextEnv) -> Episode:
        episode, model = Episode(seed=self.next_seed()), self.roles[role]
        driver = Driver(env, Worker(), self._settings.step_timeout)
        try:
            await play(episode, driver, model, model.sampling, self.next_seed(), {})
        finally:
            driver.close()
        self.last_reply = as_utf8(episode.turns[-1].reply.with_thinking)
        return episode

    def next_seed(self) -> int:
        self.calls += 1
        return derive_seed(self._seed, self.calls)


def record_env(step: Step, settings: DataSettings, **roles: Model) -> TextEnv:
    """Each role is an argument of its own, as those are the models whose calls Ray relays."""
    return _RecordEnv(step, settings, roles)


class _RecordEnv(TextEnv):
    """`reset` takes a record as an option. The one action is ignored, and its `info` holds the result."""

    def __init__(self, step: Step, settings: DataSettings, roles: Mapping[str, Model]) -> None:
        super().__init__(max_turns=1)
        self._step, self._settings, self._roles = step, settings, roles

    async def begin(self, task: int) -> str:
        return ""

    async def respond(self, action: str) -> Outcome:
        record = dict(self._options["record"])  # A retry starts from the record as it came.
        work = Work(self._roles, self._settings, self.np_random_seed)
        try:
            await self._step(record, work, self._settings)
        except Rejected as fall:
            record |= {"stage": fall.stage, "reason": fall.reason, "last_reply": work.last_reply}
        except UnreadableJudgeError as error:
            record |= {"stage": "malformed", "reason": str(error), UNJUDGED: True}
        except ContextOverflowError as error:
            record |= {"stage": "too_long", "reason": str(error)}
        return Outcome(0.0, info={"record": record, "asked": work.calls > 0})

    def expert_action(self) -> str:
        return ""
