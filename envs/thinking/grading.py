"""Whether a reply is right, as far as rules can tell."""

import functools
import pickle
import re
from collections.abc import Mapping
from typing import Any

from spicegym.envs.reasoning.library import Library, Problem
from spicegym.envs.thinking.question import Question
from spicegym.rewards.answers.finding import exact_answer
from spicegym.rewards.answers.question import make_question
from spicegym.rewards.math.grader import MAX_ANSWER_LENGTH, assess
from spicegym.text import as_number

_LATEX_ESCAPE = re.compile(r"\\([# ])")
_PLAIN_NUMBER = re.compile(r"[-+]?\d[\d,.]*")


def by_rules(question: Question, reply: str) -> tuple[bool | None, str]:
    """The verdict, which is None if it takes a judge, and the answer that was found."""
    if question.part == "math" or as_number(question.answer) is not None:
        verdict = assess(question.answer, reply, question.text, solved=_is_plain(question.answer))
        return verdict.equivalent, verdict.answer or ""
    verdict = make_question(question.text, [question.answer]).mark(reply)
    # An answer for the judge may be a paragraph.
    return verdict.equivalent, (verdict.answer or "") if verdict else exact_answer(reply)


def by_library(library: Library, question: Question, reply: str) -> bool | None:
    """None if the library's scorer does not even accept the reference, as when JSON has lost its types."""
    assert question.puzzle is not None
    name = question.puzzle["source_dataset"]
    # Written here from plain data, and opened only in the sandbox.
    entry = pickle.dumps({"question": question.text, "answer": question.answer, "metadata": question.puzzle})
    problem = Problem(question.text, question.answer, entry.hex())
    if not _accepts_reference(library, name, problem):
        return None
    answer = _LATEX_ESCAPE.sub(r"\1", exact_answer(reply)).strip()
    if not 0 < len(answer) <= MAX_ANSWER_LENGTH or _repeats_a_premise(answer, question):
        return False
    return library.score(name, "{}", problem, answer) == 1


@functools.lru_cache(maxsize=4096)
def _accepts_reference(library: Library, name: str, problem: Problem) -> bool:
    return name in library.names and library.score(name, "{}", problem, problem.answer) == 1


def _repeats_a_premise(answer: str, question: Question) -> bool:
    """propositional_logic's scorer would pay for it."""
    puzzle: Mapping[str, Any] = question.puzzle or {}
    bare = functools.partial(re.sub, r"[\s()]", "")
    return bare(answer) != bare(question.answer) and bare(answer) in map(
        bare, map(str, puzzle.get("premises") or ())
    )


def _is_plain(answer: str) -> bool:
    """Then arithmetic that is left undone, such as the question's own, is no answer."""
    return bool(_PLAIN_NUMBER.fullmatch(answer))
