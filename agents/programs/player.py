"""Playing an episode through an agent program, and deciding whose fault a failure was."""

import asyncio
import functools
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spicegym.agents.programs.gateway import Gateway
from spicegym.agents.programs.launching import KEPT_BYTES, Command, Function, Output
from spicegym.agents.programs.session import Session
from spicegym.agents.rollout.play import Driver, begin, finish
from spicegym.episode import AGENT_FAILED, Episode
from spicegym.errors import InfrastructureError, InputError
from spicegym.model import Model, Sampling
from spicegym.settings import AgentSettings

_TICK_SECONDS = 0.2
_SECONDS_AFTER_THE_END, _SECONDS_OF_A_LONG_WAIT = 10.0, 0.5
_log = logging.getLogger("spicegym")


class Program:
    def __init__(self, settings: AgentSettings) -> None:
        assert settings.agent
        self._settings = settings
        self._agent = Command(settings.agent) if isinstance(settings.agent, str) else Function(settings.agent)
        self._gateway = Gateway()
        self._has_started = self._has_failed = False
        self._warn_once = functools.cache(_log.warning)

    async def play(
        self,
        episode: Episode,
        env: Driver,
        model: Model,
        sampling: Sampling,
        seed: int,
        options: Mapping[str, Any],
    ) -> None:
        """As `rollout.play.play` does."""
        observation, opening = await begin(episode, env, model, sampling, seed, options)
        earlier = [f"{message['role']}: {message['content']}" for message in opening.messages]
        task = "\n\n".join([*earlier, f"user: {observation}"]) if earlier else observation
        opening = replace(opening, expert=env.optional("expert_action"))
        limit, output = self._settings.max_model_calls, Output()
        session = Session(episode, env, observation, model, opening, limit, self._warn_once)
        try:
            with self._gateway.serving(session, task) as access:
                running = asyncio.create_task(self._agent.run(access, output))
                try:
                    failure = await self._watch(session, running, output)
                finally:
                    running.cancel()
                    await asyncio.wait([running])
        finally:
            session.run.stderr = _tail(output.stderr)
            await session.close()
        if not running.cancelled():
            running.result()
        self._refuse_unless_its_own(session, output, failure)
        session.run.failure = failure
        if failure or session.is_over:
            session.run.stdout = _tail(output.stdout)
        failed = bool(failure) and not session.is_over
        if not session.is_over:
            # An agent that fails says nothing, so failing is no way around what silence costs.
            await session.step("" if failed else output.stdout.decode(errors="replace").removesuffix("\n"))
        if not session.is_over:
            episode.turns[-1].reward += env.cut_short()
        finish(episode, session.observation, session.terminated)
        episode.info[AGENT_FAILED] = failed
        if failed and not self._has_failed:
            self._has_failed = True
            _log.warning(
                f"The agent {failure}. Such an episode keeps the score that it has. {_last_words(output)}"
            )

    def close(self) -> None:
        self._gateway.close()

    async def _watch(self, session: Session, running: asyncio.Task[None], output: Output) -> str | None:
        """Wait until the agent ends or must be stopped, and return how it failed, if it did.

        Its time is counted in ticks, so that a loop which is busy sampling for others does not use it up.
        """
        left = limit = self._settings.agent_timeout
        waited = 0.0
        while left > 0:
            ends: list[asyncio.Future[Any]] = [running, session.stopped]
            await asyncio.wait(ends, timeout=_TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if session.stopped.done():
                reason = session.stopped.result()
                return reason if isinstance(reason, str) and not session.is_over else None
            waited = waited + _TICK_SECONDS if session.keeps_agent_waiting else 0.0
            if running.done():
                if waited > _SECONDS_OF_A_LONG_WAIT:
                    session.excuse = InfrastructureError(
                        "The agent gave up while waiting for the model or the environment. "
                        "If they are only slow, raise its client's time limit or lower concurrency."
                    )
                return output.failure
            left -= 0 if waited else _TICK_SECONDS
            left = min(left, _SECONDS_AFTER_THE_END) if session.is_over else left
        return None if session.is_over else f"took over {limit:g} s, which agent_timeout sets"

    def _refuse_unless_its_own(self, session: Session, output: Output, failure: str | None) -> None:
        """Raise for an episode that must have no reward."""
        if output.crashed_unread and not session.was_reached:
            # It never saw its task, so the task is not to blame. If it has run before, it may run again.
            kind = InfrastructureError if self._has_started else InputError
            raise kind(f"The agent cannot start: it {failure} before it read its task. {_last_words(output)}")
        self._has_started = True
        if session.is_over:
            return
        if session.stopped.done() and isinstance(fault := session.stopped.result(), Exception):
            raise fault
        if session.excuse and (failure or not session.run.calls):
            raise session.excuse


def _tail(written: bytearray) -> str:
    return ("… " if len(written) > KEPT_BYTES else "") + written[-KEPT_BYTES:].decode(errors="replace")


def _last_words(output: Output) -> str:
    lines = _tail(output.stderr).strip().splitlines()
    return f"Its stderr ends: {lines[-1]!r:.300}" if lines else "Its stderr is empty."
