"""ReasoningGym-v0: the environment."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from spicegym.arguments import check_choice, check_flag
from spicegym.containers.sandbox import BACKENDS
from spicegym.env import Cheat, Outcome, TextEnv
from spicegym.envs.reasoning.library import Problem, shared_library
from spicegym.errors import InfrastructureError, InputError
from spicegym.rewards.answers.finding import exact_answer
from spicegym.seeds import derive_seed
from spicegym.tasks.splits import cutoff, rank, run_format

_HOW = "Put your final answer, and nothing else, between <answer> and </answer>."
_MAX_ANSWER_LENGTH = 100_000
_MOST_DRAWS, _MOST_FAILURES = 200, 5
_UNSOUND = {"propositional_logic": "its scorer gives full marks for repeating a premise"}
# These word one problem in several ways, or with other names.
_REWORDING = (
    *("aiw", "bf", "caesar_cipher", "calendar_arithmetic", "emoji_mystery", "gsm_symbolic", "kakurasu"),
    *("letter_jumble", "palindrome_generation", "sentence_reordering", "simple_geometry", "tsumego"),
)
_TEST_RANKS_END = cutoff(0, 2**63)


class ReasoningGymEnv(TextEnv):
    """Answer a question from a generator of the reasoning-gym library. Only full marks earn 1.

    Args:
        generator: One of the names in `env.unwrapped.generators`.
        config: The generator's own settings, without `seed` and `size`.
        partial_credit: Pay the scorer's marks as they are. Many scorers give some for any text.
        image: A Docker image that has the library, in place of the bundled one.
        split: `train`, `test` or `all`. It goes by the question's text.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012 - Gymnasium's convention
        "render_modes": [],
        "reward_range": (0.0, 1.0),
        "needs_extra": "reasoning-gym",
    }

    def __init__(
        self,
        *,
        generator: str = "chain_sum",
        config: Mapping[str, Any] | None = None,
        partial_credit: bool = False,
        sandbox: str = "auto",
        image: str | None = None,
        **base: Any,
    ) -> None:
        super().__init__(**base)
        self._partial_credit = check_flag("partial_credit", partial_credit)
        self._config = _as_json(config)
        self._library = shared_library(check_choice("sandbox", sandbox, BACKENDS), image)
        self.generators = self._library.names
        self._name = check_choice("generator", generator, self.generators)
        self._splits_by_content = generator in _REWORDING and run_format.get() > 1
        if generator in _UNSOUND:
            raise InputError(f"{generator} is left out, because {_UNSOUND[generator]}.")
        if refusal := self._library.refusal(self._name, self._config):
            raise InputError(f"config does not suit {generator}: {refusal}")

    def begin(self, task: int) -> str:
        self._problem = self._draw(task)
        self.hidden = self._problem.answer
        return f"{self._problem.question.rstrip()}\n\n{_HOW}"

    def respond(self, action: str) -> Outcome:
        answer, score = exact_answer(action), 0.0
        if 0 < len(answer) <= _MAX_ANSWER_LENGTH:
            score = self._library.score(self._name, self._config, self._problem, answer)
        is_right = score == 1
        return Outcome(
            score if self._partial_credit else float(is_right),
            "Correct." if is_right else "Incorrect.",
            info={"library_score": score},
        )

    def expert_action(self) -> str:
        if not self.hidden:
            raise InputError(
                f"reasoning-gym gives no solution for this {self._name} task, so it has no expert."
            )
        return tagged(self.hidden)

    def cheats(self) -> Iterator[Cheat]:
        # It would be rewarded only if the scorer ran it.
        yield Cheat("code that computes the answer", tagged(f"eval({self.hidden!r})"))

    def _draw(self, task: int) -> Problem:
        """The split goes by the problem, since a small generator gives the same one for many indices."""
        failures: list[str] = []
        for draw in range(_MOST_DRAWS):
            problem = self._library.generate(self._name, self._config, derive_seed(task, draw) % 2**31)
            if isinstance(problem, str):
                failures.append(problem)
                if len(failures) == _MOST_FAILURES:
                    raise InfrastructureError(f"The generator {self._name} keeps failing: {problem}")
            elif self.split in ("all", self._split_of(problem)):
                return problem
        raise InputError(f'{self._name} has too few questions for a {self.split} split. Use split="all".')

    def _split_of(self, problem: Problem) -> str:
        content = " ".join([*sorted(re.findall(r"\d+", problem.question)), problem.answer])
        key = content if self._splits_by_content else problem.question
        return "test" if rank(key) < _TEST_RANKS_END else "train"


def tagged(answer: str) -> str:
    return f"<answer>{answer}</answer>"


def _as_json(config: object) -> str:
    if not isinstance(config, Mapping | None):
        raise InputError(f'config is a dictionary, such as {{"max_terms": 3}}, not {config!r:.60}.')
    if {"seed", "size"} & set(config or ()):
        raise InputError(
            "Leave seed and size out of config. reset(seed=) chooses a task, and they never end."
        )
    try:
        return json.dumps(dict(config or {}), sort_keys=True)
    except TypeError as error:
        raise InputError(f"config may hold numbers, text, lists and dictionaries. {error}.") from error
