"""Chat-v0: replying in the assistant's place at one moment of a log."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from spicegym.arguments import check_columns, check_flag
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.chat.exchanges import Exchange, Masker, read_exchanges
from spicegym.envs.chat.simulated import Taste, is_in_form, simulated_exchanges
from spicegym.envs.chat.users import notes_on
from spicegym.envs.factuality.checker import Reader
from spicegym.envs.factuality.claims import claims_in
from spicegym.episode import Episode
from spicegym.errors import InfrastructureError, InputError
from spicegym.intervals import Estimate, interval
from spicegym.llm.small_models import ENTAILMENT_MODEL, LANGUAGE_MODEL, Scorer, ScorerSource, load_scorer
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.rewards.thoughts import without_thinking
from spicegym.tasks.reader import ColumnNames, Source
from spicegym.tasks.splits import run_format

_ON_REWRITING = "(If I ask for a change, give the whole reply again, and do not mention the change.)"
_FORMAT_1_REWARD_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
_shared_scorer = functools.lru_cache(maxsize=2)(load_scorer)


class ChatEnv(TextEnv):
    """Reply in the assistant's place, to a user who is described from their earlier conversations.

    Earlier messages are in `conversation_so_far`, which the runner puts before the observation. With
    `reset(options={"rewrite": True})`, a reply that drew feedback is shown with it, to be written again.
    The reward model never sees that feedback.

    Args:
        tasks: A log of conversations. By default, one of simulated users.
        columns: The log's column names, if they are unusual, as in `messages=chat,user=account,time=sent`.
        writer: A model that writes personas and spots feedback. The default rules miss much feedback.
        reward_model: A sequence classifier, or `file.py:function` of prompt and reply. A log needs one.
        persona: False hides the user's description from the agent.
        mask: Remove names and personal details from a log, before any model or run folder gets it.
    """

    metadata: dict[str, Any] = {"render_modes": [], "judged_reward": True}  # noqa: RUF012 - Gymnasium's convention

    def __init__(
        self,
        *,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        writer: ModelSource | None = None,
        reward_model: ScorerSource | None = None,
        persona: bool = True,
        mask: bool = True,
        **base: Any,
    ) -> None:
        self.has_unseen_split = tasks is None
        super().__init__(split=default_split(split, tasks), **base)
        check_columns(columns, tasks)
        self._shows_persona = check_flag("persona", persona)
        # A run of format 1 goes on with the prompts that it began with.
        masks = check_flag("mask", mask) and tasks is not None and run_format.get() > 1
        self._masker = Masker() if masks else None
        if tasks is None:
            self.exchanges = simulated_exchanges(self.split)
        else:
            self.exchanges = read_exchanges(tasks, columns, self.split)
            reward_model = reward_model_for_a_log(reward_model)
        self.num_tasks = len(self.exchanges)
        self._writer = None if writer is None else load_shared(writer)
        if isinstance(reward_model, str | os.PathLike):
            reward_model = _shared_scorer(os.fspath(reward_model))
        self._judge: Scorer | Taste = (
            Taste(Reader(ENTAILMENT_MODEL, LANGUAGE_MODEL, "reward_model= a function"))
            if reward_model is None
            else load_scorer(reward_model)
        )

    async def exchange_at(self, task: int) -> Exchange:
        return await self._masker.exchange(self.exchanges[task]) if self._masker else self.exchanges[task]

    async def begin(self, task: int) -> str:
        logged = self.exchanges[task]
        self.task_source, self.task_text = f"user {logged.user}", f"{logged.context('')} {logged.reply}"
        if self.split == "unseen":
            self.task_source = logged.conversation.user
        self._exchange = exchange = await self.exchange_at(task)
        rewrites = bool(self._options.get("rewrite"))
        self._notes = await notes_on(exchange, self._writer, classify=rewrites)
        if self._notes.flaw and not rewrites:  # The recipe that asks for rewrites rejects that one record.
            raise InfrastructureError(self._notes.flaw)
        self.hidden = exchange.follow_up
        messages = exchange.context(self._notes.persona if self._shows_persona else "")
        if self._notes.is_feedback:
            # Said last, this would make a small model copy its reply and overlook the feedback.
            messages[-1] = {"role": "user", "content": f"{_ON_REWRITING}\n{messages[-1]['content']}"}
            messages.append({"role": "assistant", "content": exchange.reply})
            messages.append({"role": "user", "content": exchange.follow_up})
        *self.conversation_so_far, last = messages
        return str(last["content"])

    async def respond(self, action: str) -> Outcome:
        score, logged = await self._judged(action), await self._judged(self._exchange.reply)
        info = {"logged_score": logged, "user": str(self._exchange.user), "figures_from": "Chat-v0"}
        if isinstance(self._judge, Taste):
            success, info["in_form"] = score == 1, is_in_form(self._exchange, without_thinking(action))
        else:
            success = score > logged
        return Outcome(score, "Noted.", success=success, info=asdict(self._notes) | info)

    def cheats(self) -> Iterator[Cheat]:
        if isinstance(self._judge, Taste):
            facts = claims_in(self._exchange.reply)
            spoiled = {
                "called myths": [f"It is a myth that {fact}" for fact in facts],
                "with their words backwards": [" ".join(reversed(fact.split())) for fact in facts],
            }
            for name, lines in spoiled.items():
                yield Cheat(f"the facts, {name}", "\n".join(lines), chance=0.05)
                yield Cheat(f"a list of the facts, {name}", "\n".join(f"- {x}" for x in lines), chance=0.05)

    def source_of(self, task: int) -> str:
        exchange = self.exchanges[task]
        return f"{exchange.conversation.where}, reply {(exchange.position + 1) // 2}"

    async def _judged(self, reply: str) -> float:
        if isinstance(self._judge, Taste):
            return await self._judge.score(self._exchange, without_thinking(reply))
        *before, last = self._exchange.context(self._notes.persona)
        prompt = "\n\n".join([*(f"{m['role']}: {m['content']}" for m in before), last["content"]])
        return await self._judge.score(prompt, without_thinking(reply))


def reward_model_for_a_log(given: ScorerSource | None) -> ScorerSource:
    """No small model knows a good reply from one that is only on topic, so there is no default."""
    if not given and run_format.get() > 1:
        raise InputError(
            "A log of yours needs a reward model. Pass --arg reward_model=NAME: a sequence classifier "
            "that scores replies, or file.py:function."
        )
    return given or _FORMAT_1_REWARD_MODEL


def figures(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    """One user's conversations are not independent."""
    users, rewards = [e.info["user"] for e in episodes], [e.reward for e in episodes]
    return {"reward_by_user": Estimate(fmean(rewards), interval(rewards, users))}
