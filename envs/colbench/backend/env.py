"""The environment."""

from typing import Any

from spicegym.arguments import check_choice, check_whole
from spicegym.containers import shared_sandbox
from spicegym.containers.sandbox import BACKENDS
from spicegym.env import Outcome, TextEnv
from spicegym.envs.colbench.backend.collaborator import Collaborator
from spicegym.envs.colbench.backend.generate import LEVELS, generate, terms_of
from spicegym.envs.colbench.backend.messages import fenced, read_message
from spicegym.envs.colbench.backend.scoring import count_passed
from spicegym.errors import InputError

_BRIEF = "Ask me what you need to know, then write the function in a code block.\n"


class ColBenchBackendEnv(TextEnv):
    """Ask a collaborator what a Python function should do, then write it."""

    def __init__(
        self, *, level: int | None = None, tasks: None = None, sandbox: str = "auto", **base: Any
    ) -> None:
        super().__init__(**base)
        if tasks is not None:
            raise InputError("This environment reads no task file.")
        self._level = check_whole("level", 1 if level is None else level, least=LEVELS[0], most=LEVELS[-1])
        self._sandbox = check_choice("sandbox", sandbox, BACKENDS)
        self.metadata = {**self.metadata, "reward_range": (0.0, 1.0)}

    def begin(self, task: int) -> str:
        self._task = generate(task, self._level, self.split)
        self._rules = Collaborator(self._task.facts, terms_of(self._level))
        self._questions = 0
        self.hidden = self._task.reference
        return _BRIEF + self._task.request

    def respond(self, action: str) -> Outcome:
        message = read_message(action, self._task.name, is_last=self._is_last_turn())
        if message.code is not None:
            return self._scored(message.code)
        self._questions += 1
        return Outcome(0, self._rules.reply(message.text), done=False, info=self._info(0, submitted=False))

    def expert_action(self) -> str:
        question = None if self._is_last_turn() else self._rules.next_question()
        return question or fenced(self._task.reference)

    def _is_last_turn(self) -> bool:
        return self._questions + 1 >= self.max_turns

    def _scored(self, code: str) -> Outcome:
        passed = count_passed(shared_sandbox(self._sandbox), self._task, code) if code else 0
        tests = len(self._task.cases)
        feedback = (
            f"Passed {passed} of {tests} tests." if code else f"That does not define {self._task.name}."
        )
        return Outcome(passed / tests, feedback, info=self._info(passed, submitted=True))

    def _info(self, passed: int, *, submitted: bool) -> dict[str, Any]:
        return {
            "submitted": submitted,
            "questions": self._questions,
            "tests_passed": passed,
            "tests": len(self._task.cases),
            "tests_dropped": self._task.dropped,
        }
