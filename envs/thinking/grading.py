"""Whether a reply is right, as far as rules can tell, and how many tokens it has."""

import functools
import pickle
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from spicegym.envs.reasoning.library import Library, Problem
from spicegym.envs.thinking.questions import Question
from spicegym.errors import require_extra
from spicegym.llm.small_models import open_shared
from spicegym.model import as_utf8
from spicegym.rewards.answers.choices import listed_choice
from spicegym.rewards.answers.finding import exact_answer
from spicegym.rewards.answers.question import make_question
from spicegym.rewards.math.grader import MAX_ANSWER_LENGTH, assess
from spicegym.text import as_number

_LATEX_ESCAPE = re.compile(r"\\([# ])")
_LOGIC, _VALID = "propositional_logic", 0.25
"""Its scorer gives a valid conclusion at least this."""
_PLAIN_NUMBER = re.compile(r"[-+]?\d[\d,.]*")


def is_in_words(question: Question) -> bool:
    """Whether its answer could be put in other words, as no number, option or puzzle's can."""
    is_open = question.part != "math" and not question.puzzle and as_number(question.answer) is None
    return is_open and not listed_choice(question.text, question.answer)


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
    problem = _problem(question)
    if not _accepts_reference(library, name, problem):
        return None
    answer = _LATEX_ESCAPE.sub(r"\1", exact_answer(reply)).strip()
    if not 0 < len(answer) <= MAX_ANSWER_LENGTH or library.score(name, "{}", problem, answer) != 1:
        return False
    return name != _LOGIC or not _restates_premises(library, question, answer)


@functools.lru_cache(maxsize=4096)
def _accepts_reference(library: Library, name: str, problem: Problem) -> bool:
    return name in library.names and library.score(name, "{}", problem, problem.answer) == 1


def _restates_premises(library: Library, question: Question, answer: str) -> bool:
    """propositional_logic's scorer accepts whatever follows, even from one premise, or by joining two."""
    puzzle: Mapping[str, Any] = question.puzzle or {}

    def follows(premise: str, conclusion: str) -> bool:
        problem = _problem(replace(question, puzzle={**puzzle, "premises": [premise]}))
        return library.score(_LOGIC, "{}", problem, conclusion) >= _VALID

    if follows(answer, question.answer) and follows(question.answer, answer):
        return False
    premises = list(map(str, puzzle["premises"]))
    return any(follows(p, answer) for p in premises) or sum(follows(answer, p) for p in premises) > 1


def _problem(question: Question) -> Problem:
    # Written here from plain data, and opened only in the sandbox.
    entry = pickle.dumps({"question": question.text, "answer": question.answer, "metadata": question.puzzle})
    return Problem(question.text, question.answer, entry.hex())


def _is_plain(answer: str) -> bool:
    """Then arithmetic that is left undone, such as the question's own, is no answer."""
    return bool(_PLAIN_NUMBER.fullmatch(answer))


# Every character is in some piece, so a reply gains nothing by leaving out spaces or by filling up with them.
_PIECE = re.compile(r" ?[A-Za-z]{1,8}| ?\S|\s{1,4}")


def estimated_tokens(text: str) -> int:
    return len(_PIECE.findall(text))


def counter(tokenizer: object) -> Callable[[str], int]:
    if tokenizer is None:
        return estimated_tokens
    require_extra("train", "Counting with a tokenizer", "transformers")
    return open_shared(_open, "tokenizer", tokenizer)


def _open(name: str) -> Callable[[str], int]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    return lambda text: len(tokenizer.encode(as_utf8(text), add_special_tokens=False, verbose=False))
