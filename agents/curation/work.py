"""One record's way through a recipe's step, as an episode that the runner can play, retry and send to Ray."""

import itertools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from spicegym.agents.curation.settings import DataSettings
from spicegym.agents.rollout.pool import Driver, play
from spicegym.concurrency import Worker, gather
from spicegym.env import Outcome, TextEnv
from spicegym.episode import Episode
from spicegym.errors import ContextOverflowError
from spicegym.model import Model, Reply, Request, as_utf8, in_turns
from spicegym.rewards.judges.judge import UnreadableJudgeError
from spicegym.seeds import derive_seed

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
