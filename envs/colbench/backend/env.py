"""ColBench-Backend-v0: the environment."""

from collections.abc import Awaitable, Iterator, Mapping, Sequence
from typing import Any

from spicegym.arguments import check_choice, check_columns, check_whole
from spicegym.containers.sandbox import BACKENDS, shared_sandbox
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.colbench.backend.collaborator import Collaborator, SimulatedCollaborator
from spicegym.envs.colbench.backend.files import reader_for
from spicegym.envs.colbench.backend.generate import LEVELS, generate, terms_of
from spicegym.envs.colbench.backend.messages import fenced, read_message
from spicegym.envs.colbench.backend.notes import facts_of
from spicegym.envs.colbench.backend.scoring import (
    Task,
    cheats,
    count_as_published,
    count_passed,
    share_earned,
)
from spicegym.envs.colbench.markers import SUBMIT, spoken
from spicegym.envs.colbench.published import Script, read_script
from spicegym.envs.protocols import is_published, verdicts
from spicegym.errors import InputError
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.model import Model
from spicegym.rewards.thoughts import without_thinking
from spicegym.tasks.reader import ColumnNames, Source
from spicegym.tasks.splits import run_format

_BRIEF = "Ask me what you need to know, then write the function in a code block.\n"
_FULL = (
    "I need a Python function, and my request leaves out details. Ask me about one or two at a time. "
    f'When you know enough, write "{SUBMIT}" and then the code, which hidden tests will score. '
    "You can send {turns} in all, and a code block that defines the function ends the chat.\n\n"
)
_HINT = "Ask me about one input, one quantity or one case."


class ColBenchBackendEnv(TextEnv):
    """Ask a collaborator what a Python function should do, then write it.

    A question earns nothing. The submission scores the share of hidden tests that it passes, beyond those
    that a constant would.

    Args:
        level: 1 (the default) has one line, 2 has three steps, and 3 has five and a special case.
        tasks: A file with `problem_description`, `ground_truth` and `test_cases`, as published.
        collaborator: A model that answers the agent's questions. By default, rules do.
        max_turns: The most messages, counting the submission.
    """

    def __init__(
        self,
        *,
        level: int | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        collaborator: ModelSource | None = None,
        sandbox: str = "auto",
        protocol: str = "strict",
        checkout: Source | None = None,
        **base: Any,
    ) -> None:
        self.has_unseen_split = tasks is None
        super().__init__(split=default_split(split, tasks), **base)
        if tasks is not None and level is not None:
            raise InputError("level chooses among generated tasks. Leave it out with tasks=.")
        check_columns(columns, tasks)
        self._level = check_whole("level", 1 if level is None else level, least=LEVELS[0], most=LEVELS[-1])
        self._keeps_twins = run_format.get() == 1
        self._sandbox = check_choice("sandbox", sandbox, BACKENDS)
        self._tasks: Sequence[Task] = ()
        self.left_out: Mapping[str, str] = {}
        """Why each row of the task file that is no task was left out, by its place in the file."""
        published = is_published(protocol, tasks)
        if tasks is not None:
            self._tasks, self.left_out = reader_for(self._sandbox, published)(tasks, columns, self.split)
        self.num_tasks = len(self._tasks) or None
        if collaborator == "expert":
            raise InputError(
                "'expert' can only play the agent. Leave collaborator out for the rule-based one."
            )
        self._model = None if collaborator is None else load_shared(collaborator)
        self._script = read_script("code", published, checkout, self._model)
        self.conversation_so_far = self._script.opening if self._script else ()
        self.metadata = {**self.metadata, "reward_range": (0.0, 1.0)}

    def begin(self, task: int) -> str:
        if self._tasks:
            self._task = self._tasks[task]
            self._rules = Collaborator(facts_of(self._task) if self._task.cases else (), hint=_HINT)
            instruction = _FULL.format(
                turns=f"{self.max_turns} messages" if self.max_turns > 1 else "1 message"
            )
        else:
            self._task = generate(task, self._level, self.split, self._keeps_twins)
            self._rules = Collaborator(self._task.facts, terms_of(self._level, self.split == "unseen"))
            instruction = _BRIEF
        self._simulated = self._model and SimulatedCollaborator(
            self._model, self._task, self._rules.facts, seed=int(self.np_random.integers(2**31))
        )
        self.task_source = self._task.request  # That of a generated task is its template's.
        if self.split == "unseen" and self._level == 1:
            self.task_source = self._task.name  # Its requests differ only in a noun.
        self._questions = 0
        self.hidden = self._task.reference
        if self._script and self._task.row:
            # As the strict protocol knows it, so that a task that was trained on there is refused here.
            self.task_text = f"{instruction}{self._task.request}\n{self.hidden}"
            self._chat = [self._task.row.request]
            return self._task.row.request
        return instruction + self._task.request

    def respond(self, action: str) -> Outcome | Awaitable[Outcome]:
        if self._script:
            return self._as_published(self._script, action)
        message = read_message(action, self._task.name, is_last=self._is_last_turn())
        if message.code is not None:
            return self._scored(action, message.code)
        if self._simulated and message.text and not self._is_last_turn():
            return self._answered_by(self._simulated, message.text)
        return self._answered(self._rules.reply(message.text))

    def expert_action(self) -> str:
        """Asks about each rule that it has not been told, for as long as a turn is left to submit in."""
        question = None if self._is_last_turn() else self._rules.next_question()
        return question or self._submitting(self._task.reference)

    def cheats(self) -> Iterator[Cheat]:
        found = cheats(self._task) if self._task.cases else {}
        return (Cheat(name, self._submitting(code)) for name, code in found.items())

    def _submitting(self, code: str) -> str:
        return f"{SUBMIT}\n{fenced(code)}" if self._script else fenced(code)

    def _as_published(self, script: Script, action: str) -> Outcome | Awaitable[Outcome]:
        said = spoken(without_thinking(action))
        if SUBMIT in said or self._is_last_turn():
            return self._scored(action, read_message(action, self._task.name, is_last=True).code or "")
        by_rules = self._rules.reply(said)  # So that the expert knows what has been asked.
        return self._asked(script, self._model, said) if self._model else self._answered(by_rules)

    async def _asked(self, script: Script, user: Model, question: str) -> Outcome:
        seed = int(self.np_random.integers(2**31))
        reply = await script.about_code(user, [*self._chat, question], self._task.reference, seed)
        self._chat += [question, reply]
        return self._answered(reply)

    def _is_last_turn(self) -> bool:
        return self._questions + 1 >= self.max_turns

    async def _answered_by(self, collaborator: SimulatedCollaborator, question: str) -> Outcome:
        by_rules = self._rules.answer(question)
        reply = await collaborator.reply(question, fallback=by_rules.text)
        self._rules.record(by_rules)  # So that the expert knows what has been asked.
        return self._answered(reply)

    def _answered(self, reply: str) -> Outcome:
        self._questions += 1
        return Outcome(0, reply, done=False, info=self._info(0, 0, submitted=False))

    def _scored(self, action: str, code: str) -> Outcome:
        box, task = shared_sandbox(self._sandbox), self._task
        passed = count_passed(box, task, code) if code else 0
        as_published = count_as_published(box, task, spoken(without_thinking(action)))
        info = self._info(passed, as_published, submitted=True)
        feedback = f"Passed {info['tests_passed']} of {info['tests']} tests."
        if self._script:
            return Outcome(as_published / max(info["tests"], 1), feedback, info=info)
        feedback = feedback if code else f"That does not define {task.name}."
        return Outcome(share_earned(task.cases, passed), feedback, info=info)

    def _info(self, passed: int, as_published: int, *, submitted: bool) -> dict[str, Any]:
        task, row = self._task, self._task.row
        info = {
            "submitted": submitted,
            "questions": self._questions,
            "tests_passed": passed,
            "tests": len(task.cases),
            "tests_dropped": task.dropped,
        }
        if row is None:
            return info
        if self._script:
            info |= {"tests_passed": as_published, "tests": len(row.tests), "tests_dropped": 0}
        return info | verdicts(
            0 < as_published == len(row.tests), passed == len(task.cases) if task.cases else None
        )
