"""Pairs of replies whose better member is known: from episodes, a file, or an altered instruction."""

import os
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from spicegym.concurrency import gather, run_sync
from spicegym.envs.composed.attempts import Problem
from spicegym.errors import InfrastructureError, InputError
from spicegym.model import Model, Request, in_turns
from spicegym.rewards.judges.prompts import TOP_SCORE, Exchange, shown_actions
from spicegym.rewards.thoughts import without_thinking
from spicegym.seeds import derive_seed
from spicegym.tasks import Task, pick_split, read_tasks
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed

_ALTER = (
    "Change this instruction a little, so that a good reply to the new one would be wrong for the old. "
    "Write the new instruction and nothing else.\n\n{}"
)
_ALTERATIONS_TRIED = 3
_PAIRS_REMEMBERED = 10_000
_ASSISTANT = "\n\nAssistant:"


@dataclass(frozen=True)
class Pair:
    prompt: str
    chosen: Exchange
    rejected: Exchange
    scores: tuple[float, float] = (TOP_SCORE, 0.0)
    reference: str = ""
    problem: Problem | None = None


def pair_of(problem: Problem, right_against_wrong: bool) -> Pair | None:
    """A best attempt and a worse one, as alike in length as they come, so that length tells little."""
    best = max(attempt.reward for attempt in problem.attempts)
    shown = {attempt: shown_actions(attempt.exchange) for attempt in problem.attempts}
    lengths = {attempt: sum(map(len, actions)) for attempt, actions in shown.items()}
    options = [
        (chosen, rejected)
        for chosen in shown
        for rejected in shown
        if chosen.reward == best > rejected.reward + 1e-9 and shown[chosen] != shown[rejected]
        if not right_against_wrong or (chosen.success and not rejected.success)
    ]
    if not options:
        return None
    chosen, rejected = min(options, key=lambda pair: abs(lengths[pair[0]] - lengths[pair[1]]))
    pair = Pair(problem.prompt, chosen.exchange, rejected.exchange, problem=problem)
    is_graded = rejected.reward >= 0 and best <= 1
    return replace(pair, scores=(TOP_SCORE * best, TOP_SCORE * rejected.reward)) if is_graded else pair


@shared_until_changed
def read_pairs(source: Source, columns: ColumnNames, split: str) -> Sequence[Pair]:
    tasks = read_tasks(
        source, required=("chosen", "rejected"), optional=("question", "answer"), columns=columns
    )
    pairs = [pair for pair in map(_pair_in, tasks) if pair.chosen != pair.rejected]
    if not pairs:
        raise InputError(f"{source} has no row whose chosen and rejected replies differ.")
    return pick_split(pairs, split, key=lambda pair: " ".join(pair.prompt.split()))


def _pair_in(task: Task) -> Pair:
    """The replies are strings or chats, which may each begin with the prompt."""
    chosen, rejected = task["chosen"], task["rejected"]
    prompt = _transcript(task["question"]) if _is_chat(task.get("question")) else task.text("question")
    if _is_chat(chosen) and _is_chat(rejected):
        prompt = _transcript(chosen[:-1]) or prompt
        replies = [str(chat[-1]["content"] or "") for chat in (chosen, rejected)]
    else:
        replies = [task.text("chosen"), task.text("rejected")]
        shared = os.path.commonprefix(replies)  # noqa: RUF071 - these are not paths
        if not prompt and _ASSISTANT in shared:
            prompt = shared.rpartition(_ASSISTANT)[0]
            replies = [reply[len(prompt + _ASSISTANT) :].strip() for reply in replies]
    if not prompt:
        raise InputError(f"{task.where}: there is no prompt. Add a prompt column, or name it with columns=.")
    return Pair(prompt, replies[:1], replies[1:], reference=task.text("answer"))


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(m, dict) and "content" in m for m in value or [None])


def _transcript(chat: Sequence[dict[str, Any]]) -> str:
    if len(chat) == 1:
        return str(chat[0]["content"] or "")
    return "\n\n".join(f"{message.get('role', 'user')}: {message['content']}" for message in chat)


_written = weakref.WeakKeyDictionary[Model, dict[str, Future[Pair]]]()
_lock = threading.Lock()


def perturbed_pair(writer: Model, prompt: str) -> Pair:
    """Written once in a process, since both orders and all of a group must judge the same replies."""
    with _lock:
        known = _written.setdefault(writer, {})
        is_first, pair = prompt not in known, known.setdefault(prompt, Future())
        if len(known) > _PAIRS_REMEMBERED:
            del known[next(iter(known))]
    if is_first:
        try:
            pair.set_result(run_sync(_write(writer, prompt)))
        except BaseException as error:
            known.pop(prompt, None)
            pair.set_exception(error)
    return pair.result()


async def _write(writer: Model, prompt: str) -> Pair:
    """The loser is a good reply to an instruction that differs a little."""

    async def ask(text: str, attempt: int) -> str:
        request = Request(in_turns(text), writer.sampling, derive_seed(text, attempt))
        return without_thinking((await writer.reply(request)).text)

    for attempt in range(_ALTERATIONS_TRIED):
        chosen, altered = await gather(ask(text, attempt) for text in (prompt, _ALTER.format(prompt)))
        if chosen and altered and altered.split() != prompt.split():
            rejected = await ask(altered, attempt)
            if rejected and rejected.split() != chosen.split():
                return Pair(prompt, [chosen], [rejected])
    raise InfrastructureError(f"The writer {writer.name} could not alter the instruction {prompt[:60]!r}.")
