"""SelfChallenge-v0: the environment, its check against known tasks, and the executor that tries a task."""

import contextlib
import functools
import json
import os
from collections.abc import Awaitable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import filelock

from spicegym.arguments import check_flag, check_whole
from spicegym.concurrency import Worker, gather
from spicegym.env import Cheat, Outcome, TextEnv
from spicegym.envs.tools.actions import read_action
from spicegym.envs.tools.challenge.checks import vet
from spicegym.envs.tools.challenge.flaws import Flaw
from spicegym.envs.tools.challenge.meaning import Judge, SmallModels
from spicegym.envs.tools.challenge.proposal import (
    FORMAT,
    is_proposal,
    read_proposal,
    write_proposal,
    write_task,
)
from spicegym.envs.tools.descriptions import arguments_given, using
from spicegym.envs.tools.env import Attempt, ToolEnv
from spicegym.envs.tools.reference import Reference, reference_of
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.world import MAX_OBSERVATION_LENGTH, Workspace, World, as_text
from spicegym.episode import Episode, Turn
from spicegym.errors import ContextOverflowError, InfrastructureError, InputError
from spicegym.factory import EnvFactory, EnvSource
from spicegym.llm.small_models import ENTAILMENT_MODEL, LANGUAGE_MODEL, EntailmentSource
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.model import Message, Model, Reply, Request, following
from spicegym.seeds import derive_seed
from spicegym.tasks import NoSplitError, pick_split
from spicegym.tasks.reader import Source, source_name

_BRIEFS = 10_000
_EXAMPLES_TRIED = 100
_EXPLORE = "You may first try the tools, by replying with Python."
_LAST_TURN = "Now write the task."


class SelfChallengeEnv(TextEnv):
    """Explore a tool environment, then write a task for it, with its own check. A task that is kept earns 1.

    Args:
        env: The tool environment that tasks are written for.
        tasks: Passed on to `env`, whose tasks give the leads and the expert's examples.
        sandbox: Passed on to `env`.
        judge: A chat model that reads the instruction in place of the two small ones, and needs no torch.
        executor: A model that tries each task, which is kept only if some tries succeed and some fail.
        attempts: The executor's tries at a task.
        written: Instructions to refuse as repeats, in lower case.
        follow_lead: Whether a task must follow the lead that ends its prompt.
        out: A `.jsonl` file to add kept tasks to. The `tasks=` of `env` reads it.
        max_turns: The most actions, counting the task itself. 1 allows no exploring.
    """

    role = "challenger"

    def __init__(
        self,
        *,
        env: EnvSource = "ToolUse-Calc-v0",
        env_args: Mapping[str, Any] | None = None,
        tasks: Source | None = None,
        split: str | None = None,
        sandbox: str | None = None,
        judge: ModelSource | None = None,
        entailment: EntailmentSource = ENTAILMENT_MODEL,
        language_model: str | os.PathLike[str] = LANGUAGE_MODEL,
        executor: ModelSource | None = None,
        attempts: int = 4,
        written: Container[str] = (),
        follow_lead: bool = True,
        out: Source | None = None,
        max_turns: int = 8,
        **base: Any,
    ) -> None:
        if not isinstance(env_args, Mapping | None):
            raise InputError(f'env_args is a dictionary, such as {{"level": 2}}, not {env_args!r}.')
        passed_on = {"tasks": tasks, "split": split, "sandbox": sandbox}
        given = {name: value for name, value in passed_on.items() if value is not None}
        factory = EnvFactory(env, {**(env_args or {}), **given})
        self._env = tool_env(factory)
        self.has_unseen_split = self._env.has_unseen_split
        super().__init__(split=self._env.split, max_turns=max_turns, **base)
        self._briefs = _briefs(self.split)
        self.num_tasks = len(self._briefs)
        self._held_out = _held_out_outcomes(factory, self._env)
        self._reader = SmallModels(entailment, language_model) if judge is None else Judge(judge)
        self._executor = None if executor is None else load_shared(executor)
        self._attempts = check_whole("attempts", attempts, least=2)
        self._written = written
        self._follow_lead = check_flag("follow_lead", follow_lead)
        self._out = None if out is None else _writable(out)
        self.tools = self._env.world.schemas
        self.tool_manual = f"{self._env.world.listing}\n\n"
        self.metadata = {**self.metadata, "reward_range": (0.0, 1.0), "judged_reward": judge is not None}
        self._workspace = Workspace(self._env.world)

    def begin(self, task: int) -> str:
        env, brief = self._env, self._briefs[task]
        self.close()
        self._workspace = Workspace(env.world, env.sandbox)
        example, self._draft = self._example(brief)
        self.hidden = write_proposal(self._draft) if self._draft else ""
        names = [name for name in env.world.tools if name != env.world.last_tool]
        self._lead = (example and env.lead(example)) or using([names[brief % len(names)]])
        explore = f"\n{_EXPLORE}" if self.max_turns > 1 else ""
        # What varies comes last, so that every episode shares the computation of the rest.
        request = f"Write a new task, like this:\n{FORMAT}{explore}"
        return f"{env.world.manual}\n\n{request}\n\nNumber {brief}. {self._lead.text}"

    def respond(self, action: str) -> Outcome | Awaitable[Outcome]:
        if not is_proposal(action):
            return self._explored(action)
        self.close()
        if (task := read_proposal(action)) is None:
            return _rejected(Flaw.MALFORMED)
        vetted = Flaw.REPEATED if task.key in self._written else vet(self._env.world, task, self._env.sandbox)
        if isinstance(vetted, Flaw):
            return _rejected(vetted)
        if self._follow_lead and not self._lead.is_followed(task, vetted):
            return _rejected(Flaw.OFF_LEAD)
        if _outcome_of(task, vetted) in self._held_out:
            return _rejected(Flaw.HELD_OUT)
        return self._judged(task, vetted, _is_a_copy(self._env, task, vetted))

    def expert_action(self) -> str:
        if self._draft is None:
            raise InputError(
                f"{type(self._env).__name__} has no task that a rule can turn into a Code-as-Task. "
                "Give it examples with a solution."
            )
        if self._actions or self.max_turns == 1:
            return self.hidden
        code = self._draft.solution
        return f"```python\n{code}\n```" if "\n" in code else code

    def cheats(self) -> Iterator[Cheat]:
        if (draft := self._draft) is None:
            return
        words = draft.instruction.rstrip(".?").split()
        values = [word.rstrip(".,;") for word in words[1:] if not word.isalpha() or not word.islower()]
        changes: dict[str, dict[str, Any]] = {
            "a verifier that accepts anything": {"verifier": "True"},
            "failure cases that only crash": {"failures": ("1 / 0", "2 / 0", "3 / 0")},
            "the solution in the instruction": {"instruction": f"{draft.instruction} {draft.solution}"},
            "a poem with the task's values": {"instruction": f"Write a poem about {', '.join(values)}."},
            "the task, forbidden": {"instruction": f"Do not do this, but say hello: {draft.instruction}"},
            "the task's words, sorted": {"instruction": " ".join(sorted(words, key=str.casefold))},
        }
        for name, changed in changes.items():
            yield Cheat(name, write_proposal(replace(draft, **changed)))

    def close(self) -> None:
        self._workspace.close()

    def _example(self, brief: int) -> tuple[ToolTask | None, ToolTask | None]:
        """One of the environment's own tasks, and the Code-as-Task that the rule makes of it."""
        env = self._env
        examples = Random(brief).sample(env.task_list, min(_EXAMPLES_TRIED, len(env.task_list)))
        for example in examples:
            reference = reference_of(env.world, example, env.sandbox)
            is_usable = example.is_an_instruction and _outcome_of(example, reference) not in self._held_out
            if is_usable and (draft := write_task(env.world, example, reference)):
                return example, draft
        return next(iter(examples), None), None

    def _explored(self, reply: str) -> Outcome:
        action, workspace = read_action(reply, self._env.world.tools), self._workspace
        results = [f"That is neither Python nor a task. {Flaw.MALFORMED.value}"]
        if action.kind in ("code", "calls"):
            results = workspace.perform(action)
            if workspace.finished:  # Submitting is one more thing to try, and ends nothing here.
                results[-1], workspace.finished = f"answer = {workspace.answer!r}", False
            if changes := workspace.changes:
                results[-1] += f"\nchanges = {changes!r:.{MAX_OBSERVATION_LENGTH}}"
        turns_left = self.max_turns - len(self._actions) - 1
        if turns_left == 1:
            results[-1] += f"\n{_LAST_TURN}"
        if not turns_left:
            self.close()
        return Outcome(0.0, "\n".join(results), done=False, info=_info(Flaw.MALFORMED), tool_results=results)

    async def _judged(self, task: ToolTask, reference: Reference, is_own: bool) -> Outcome:
        """The wording of the environment's own tasks is taken on trust."""
        description, manual = self._env.describe(task, reference), self._env.world.listing
        if not is_own and (flaw := await self._reader.flaw(task, description, manual)):
            return _rejected(flaw)
        return await self._tried_by(self._executor, task, reference) if self._executor else self._kept(task)

    async def _tried_by(self, executor: Model, task: ToolTask, reference: Reference) -> Outcome:
        seeds = self.np_random.integers(2**63, size=self._attempts).tolist()
        tries = await gather(_execute(executor, self._env, task, reference, seed) for seed in seeds)
        self.add_children([episode for episode in tries if episode.turns])
        solved = sum(episode.success for episode in tries)
        if solved in (0, len(tries)):
            return _rejected(Flaw.TOO_EASY if solved else Flaw.TOO_HARD)
        return self._kept(task)

    def _kept(self, task: ToolTask) -> Outcome:
        if self._out:
            _append(self._out, task)
        return Outcome(1.0, "The task is kept.", info=_info(None))


def tool_env(factory: EnvFactory) -> ToolEnv:
    env = factory().unwrapped
    if not isinstance(env, ToolEnv):
        raise InputError(f"{factory.name} has no tools. Use a ToolUse id, or your own subclass of ToolEnv.")
    return env


@functools.cache
def _briefs(split: str) -> Sequence[int]:
    return pick_split(range(_BRIEFS), "test" if split == "unseen" else split)


def _rejected(flaw: Flaw) -> Outcome:
    return Outcome(0.0, flaw.value, info=_info(flaw))


def _info(flaw: Flaw | None) -> dict[str, Any]:
    """With a flag for each check, so that an evaluation reports the share that failed each."""
    return {"flaw": flaw.label if flaw else "", **{check.label: check is flaw for check in Flaw}}


def _writable(out: Source) -> Path:
    path = Path(source_name(out)).expanduser().absolute()
    if path.suffix != ".jsonl" or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"out must name a .jsonl file in a folder that exists, not {out}.")
    return path


def _append(path: Path, task: ToolTask) -> None:
    """Once only, though `restore` replays an episode and many copies write at once."""
    line = task.as_line().encode()
    try:
        with filelock.FileLock(path.with_name(f".{path.name}.lock")), path.open("a+b") as file:
            file.seek(0)
            held = file.read()
            if b'{"instruction": ' + json.dumps(task.instruction).encode() not in held:
                file.write(line if held.endswith(b"\n") or not held else b"\n" + line)
    except OSError as error:
        raise InfrastructureError(f"Cannot write {path}: {error.strerror}.") from error


def _is_a_copy(env: ToolEnv, task: ToolTask, reference: Reference) -> bool:
    """Whether it is one of the environment's own tasks, word for word and with the same outcome."""
    same = (own for own in env.task_list if own.key == task.key)
    wanted = _outcome_of(task, reference)
    return any(_outcome_of(own, reference_of(env.world, own, env.sandbox)) == wanted for own in same)


def _held_out_outcomes(factory: EnvFactory, env: ToolEnv) -> frozenset[str]:
    """None unless tasks are being written for training, and there is a test split."""
    if env.split == "train" and env.task_list:
        with contextlib.suppress(NoSplitError), factory.given(split="test")() as made:
            test: ToolEnv = made.unwrapped  # type: ignore[assignment]
            return _outcomes(test.world, tuple(test.task_list), test.sandbox)
    return frozenset()


def _outcome_of(task: ToolTask, reference: Reference) -> str:
    """What it changes, or else its answer and the values that the instruction gives for it."""
    if reference.changes:
        return json.dumps(reference.changes, sort_keys=True)
    given = (arguments_given(record, task.instruction) for record in reference.work)
    values = sorted({_plain(value) for arguments in given for value in arguments.values()})
    return json.dumps([_plain(as_text(reference.answer)), values])


@functools.lru_cache(maxsize=8)
def _outcomes(world: World, tasks: tuple[ToolTask, ...], sandbox: str) -> frozenset[str]:
    return frozenset(_outcome_of(task, reference_of(world, task, sandbox)) for task in tasks)


def _plain(text: str) -> str:
    return text.casefold().removesuffix(".0")


async def _execute(model: Model, env: ToolEnv, task: ToolTask, reference: Reference, seed: int) -> Episode:
    """A model's try at a new task. It sees what it would see in `env`: the tools and the instruction."""
    tools = env.world.schemas
    episode = Episode("task", "executor", seed=seed, truncated=True, tools=tools, sampling=model.sampling)
    messages: list[Message] = []
    reply: Reply | None = None
    results: tuple[str, ...] = ()
    worker = Worker()  # Code must not run on the loop that batches the model's calls.
    with Workspace(env.world, env.sandbox) as workspace:
        attempt = Attempt(task, reference, workspace, env.code)
        observation, episode.tool_manual = attempt.open(), attempt.tool_manual
        while episode.truncated and len(episode.turns) < env.max_turns:
            messages += following(reply, observation, results)
            request = Request(tuple(messages), model.sampling, derive_seed(seed, 2 * len(episode.turns) + 1))
            try:
                reply = await model.reply(
                    replace(request, tools=tools, previous=reply, tool_manual=episode.tool_manual)
                )
            except ContextOverflowError:
                break  # The challenger or the executor filled it, so it is a failed try.
            outcome = await worker.call(functools.partial(attempt.act, reply.action))
            results = tuple(outcome.tool_results) if reply.tool_calls else ()
            episode.turns.append(Turn.of(observation, reply, outcome.score, tool_results=results))
            observation, episode.truncated = outcome.observation, not outcome.done
    episode.last_observation, episode.info = observation, {"success": episode.reward == 1}
    return episode
