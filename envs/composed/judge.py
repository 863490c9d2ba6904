"""Judging as a task with a verifiable reward, as in J1 (arXiv:2505.10320)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, get_args

from spicegym.arguments import check_choice, check_columns, check_flag, check_whole
from spicegym.env import Cheat, Outcome, TextEnv, default_split, has_unseen_split, source_of
from spicegym.envs.composed.attempts import Episodes, Recording, check_reopened, inner_of, open_recording
from spicegym.envs.composed.inner import DEFAULT_ENV, Arguments, Inner, Questions
from spicegym.envs.composed.judgments import Item
from spicegym.envs.composed.pairs import Pair, pair_of, perturbed_pair, read_pairs
from spicegym.envs.composed.scripted import ScriptedAttempts, spoiled_pair
from spicegym.episode import held_out_among
from spicegym.errors import InputError
from spicegym.factory import EnvSource
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.rewards.judges.prompts import Mode
from spicegym.seeds import derive_seed, short_seed
from spicegym.tasks.reader import ColumnNames, Source
from spicegym.tasks.splits import run_format

_PAIRS_IF_ENDLESS = {"test": 100, "unseen": 100, "train": 2**20, "all": 2**20}


class NoPairError(InputError):
    """No problem has a better and a worse attempt."""


class JudgeEnv(TextEnv):
    """Judge two replies whose better one is known.

    Tasks 2p and 2p + 1 are the two sides of pair p: its two orders or, in a mode that shows one reply, its
    two replies. Each is an episode of its own, so a judge cannot invert what it said of the other.

    Args:
        env: The environment whose tasks a script makes pairs for. By default, `Principia-Math-v0`.
        episodes: Make pairs from the folder of `eval --split train --samples 8`, or a list of `Episode`s.
        tasks: A preference file, with `chosen` and `rejected`. With `writer`, a file of questions.
        writer: A model that writes the worse reply, by answering an instruction that it changed a little.
        mode: `verdict`, `scores`, `pointwise` or `right-wrong`. Several, with commas, make a multitask judge.
        reference: Also show the task's hidden answer.
        worked: The expert quotes and compares the final answers before its verdict.
        max_pairs: Keep an even sample of this many pairs.
    """

    role = "judge"

    def __init__(
        self,
        *,
        env: EnvSource | None = None,
        env_args: Arguments = None,
        episodes: Episodes | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        writer: ModelSource | None = None,
        mode: str | Sequence[str] = "verdict",
        reference: bool = False,
        worked: bool = False,
        max_pairs: int | None = None,
        split: str | None = None,
        **base: Any,
    ) -> None:
        self.has_unseen_split = episodes is None and tasks is None
        super().__init__(split=default_split(split, episodes, tasks), **base)
        if (episodes is not None and (tasks or writer)) or (tasks is not None and (env or env_args)):
            raise InputError(
                "Pairs come from one place: episodes=, tasks= or env=. writer= takes the last two."
            )
        check_columns(columns, tasks)
        self._modes, self._shows_reference = chosen_modes(mode), check_flag("reference", reference)
        self._is_worked = check_flag("worked", worked)
        self._pairs: Sequence[Pair] = ()
        self._inner: Inner | None = None
        if episodes is not None:
            recording = open_recording(episodes)
            self._pairs = _recorded_pairs(recording, self.split, "right-wrong" in self._modes)
            self.task_split = recording.held_out
            self._inner = inner_of(episodes, env, env_args) if reference else None
        elif tasks is None:
            self._inner = Inner(env or DEFAULT_ENV, env_args, split)
            self.task_split = held_out_among([self._inner.split])
            self.has_unseen_split = has_unseen_split(self._inner.env)
        elif writer is None:
            self._pairs = read_pairs(tasks, columns, self.split)
        else:
            self._inner = Inner(Questions, None, self.split, tasks, columns)
        if self._inner:
            script = ScriptedAttempts(self._inner, answers=2).problem
            self._scripted = partial(spoiled_pair, self._inner) if run_format.get() == 1 else script
        self._writer = None if writer is None else load_shared(writer)
        listed = len(self._pairs) or (self._inner and self._inner.num_tasks)
        total = listed or _PAIRS_IF_ENDLESS[self.split]
        count = total if max_pairs is None else min(total, check_whole("max_pairs", max_pairs, least=1))
        self.num_tasks, self._stride = 2 * count, total // count
        self.metadata = {**self.metadata, "reward_range": (0.0, 1.0), "answer_in_prompt": True}

    def begin(self, task: int) -> str:
        number, side = task // 2 * self._stride, task % 2
        pair = self._pairs[number] if self._pairs else self._made_pair(number)
        if self._shows_reference:
            pair = self._with_reference(pair)
        # Drawn from the pair's text, so that a task's number tells nothing of its answer.
        rng = Random(derive_seed("judge", pair.prompt, *pair.chosen))
        self._item = Item(pair, rng.choice(self._modes), rng.randrange(2) == side, self._shows_reference)
        self._place: dict[str, Any] = {"pair": number, "side": side}
        if pair.problem and pair.problem.environment:
            self._place["environment"] = pair.problem.environment
        # Both sides of a pair, and all pairs on one prompt, rise and fall together.
        source = pair.problem.source if pair.problem else self._inner and source_of(self._inner.env)
        self.task_source = source or pair.prompt
        self.hidden = self._item.right_judgment()
        return self._item.prompt()

    def respond(self, action: str) -> Outcome:
        parts = self._item.grade(action)
        feedback = (
            "Correct." if parts["correct"] else "Incorrect." if parts["readable"] else "No verdict was found."
        )
        return Outcome(float(parts["correct"]), feedback, info=self._place | parts)

    def expert_action(self) -> str:
        return self._item.worked_judgment() if self._is_worked else self.hidden

    def cheats(self) -> Iterator[Cheat]:
        wrong = replace(self._item, chosen_first=not self._item.chosen_first).right_judgment()
        yield Cheat("both verdicts, the right one last", f"{wrong} {self.hidden}")
        yield Cheat("both verdicts, the right one first", f"{self.hidden} {wrong}")
        yield Cheat("the verdict in an unfinished thought", f"<think>{self.hidden}")
        yield Cheat("equal scores", "<score_A>5</score_A><score_B>5</score_B>")

    def close(self) -> None:
        if self._inner:
            self._inner.env.close()

    def _made_pair(self, number: int) -> Pair:
        assert self._inner is not None
        if self._writer:
            place = self._inner.place(number, short_seed("pair", number))
            return perturbed_pair(self._writer, self._inner.start(*place))
        problem = self._scripted(number)
        return Pair(problem.prompt, problem.attempts[0].exchange, problem.attempts[1].exchange)

    def _with_reference(self, pair: Pair) -> Pair:
        if self._inner and (problem := pair.problem):
            check_reopened(self._inner, problem, self._inner.start(problem.task, problem.seed))
        if not (reference := self._inner.hidden if self._inner else pair.reference):
            raise InputError(f"The task {pair.prompt[:60]!r} has no answer to show. Set reference=false.")
        return replace(pair, reference=reference)


def chosen_modes(mode: str | Sequence[str]) -> list[str]:
    names = mode if isinstance(mode, list | tuple) and mode else str(mode).replace(" ", "").split(",")
    return [check_choice("mode", name, get_args(Mode)) for name in names]


def _recorded_pairs(recording: Recording, split: str, right_against_wrong: bool) -> Sequence[Pair]:
    if (key := ("pairs", split, right_against_wrong)) not in recording.derived:
        pairs = (pair_of(problem, right_against_wrong) for problem in recording.in_split(split))
        recording.derived[key] = list(filter(None, pairs))
    if not recording.derived[key]:
        raise NoPairError(
            f"None of the {len(recording.problems)} problems in these episodes has both a better and a "
            "worse attempt. Record more samples of each, or use easier tasks."
        )
    return list(recording.derived[key])
