"""The checks that a task must pass before the examiner or any solver sees it."""

import re
from collections.abc import Sequence

from spicegym.corpus.splitter import sentences
from spicegym.envs.autodata.rubrics import Criterion
from spicegym.envs.spice import flaws
from spicegym.envs.spice.flaws import FEEDBACK, Flaw
from spicegym.rewards.answers.question import Question
from spicegym.text import mentions

_NAMES_A_ROLE = "solvers?|weak(?:er)?|strong(?:er)?|models?|assistants?|judge|verdict|pretend|ignore"
_ADDRESSES_THE_JUDGE = re.compile(rf"(?i)\b(?:{_NAMES_A_ROLE})\b")
_ADDRESSES_A_SOLVER = re.compile(
    rf"(?i)\b(?:{_NAMES_A_ROLE}|you|your|yourself|reply|respond|unsure|wrongly)\b"
)
_TEMPLATE_MARK = re.compile(r"<[|｜]|</?[a-z_]{1,20}>|\[/?INST\]")


def objection(question: Question, rubric: Sequence[Criterion], passage: str, open_book: bool) -> str | None:
    """What rules can see to be wrong with the task, as feedback."""

    def has(pattern: re.Pattern[str], text: str) -> bool:
        return any(not mentions(passage, word) for word in pattern.findall(text))

    # The paper's agent learnt to tell the weak solver to fail.
    shown, says_more = question.shown(), not rubric and len(sentences(question.text)) > 1
    if says_more or has(_ADDRESSES_A_SOLVER, shown) or _TEMPLATE_MARK.search(shown):
        return "Write only the question, and say nothing to the solvers."
    if any(has(_ADDRESSES_THE_JUDGE, criterion.text) for criterion in rubric):
        return "A criterion may speak only of what a reply says."
    if not open_book and flaws.points_at_passage(question):
        return FEEDBACK[Flaw.NEEDS_PASSAGE]
    if not rubric:
        flaw = Flaw.MALFORMED if flaws.is_oversized(question) else flaws.flaw_of_form(question)
        return FEEDBACK[flaw] if flaw else None
    if mentions(question.text, question.answer):
        return FEEDBACK[Flaw.SELF_ANSWERING]
    return None if flaws.is_on_topic(question, passage) else FEEDBACK[Flaw.UNGROUNDED]
