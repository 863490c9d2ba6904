"""Where questions come from: a corpus's passages, or a user's file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from spicegym.envs.retrieval.library import Library, title_of
from spicegym.envs.spice.english import MONTHS, is_adverb, is_past, stem, stems, words
from spicegym.errors import InputError
from spicegym.tasks import pick_split, read_tasks
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed
from spicegym.text import sentences

_NEIGHBOURS = 3
_LONGEST_TEXT = 20_000
_TERM = re.compile(
    r"(?<![\w'’-])(?P<term>[A-Z][\w-]+(?: (?:(?:of|the|de|da|van|von|der) )*[A-Z][\w-]*)*|[^\W\d_]{4,})"
    r"(?![\w'’-])(?= ?(?P<following>[^\W_]*))"
)


@dataclass(frozen=True)
class Question:
    text: str
    reference: str
    topic: frozenset[int] = frozenset()
    """The passages whose facts are relevant to it."""
    document: str = ""


def question_on(library: Library, number: int) -> Question:
    """It asks for the document's subject, so the passages around this one are on its topic too."""
    passage = library.passages[number]
    near = range(max(0, number - _NEIGHBOURS), min(len(library.passages), number + _NEIGHBOURS + 1))
    topic = [n for n in near if library.passages[n].document == passage.document]
    title = title_of(passage.document)
    elsewhere = stems(" ".join([title, *(library.passages[n].text for n in topic if n != number)]))
    first, *others = _terms(passage.text, elsewhere) or [passage.text[:40]]
    subject, term = (title, first) if title else (first, others[0] if others else first)
    return Question(
        f"Tell me about {subject}, including {term}.", passage.text, frozenset(topic), passage.document
    )


def placed(question: Question, library: Library) -> Question:
    """A file's question. Its topic is wherever the corpus says what the reference says."""
    reference = question.reference or library.passages[library.evidence_for(question.text).passage].text
    topic = {library.evidence_for(sentence).passage for sentence in sentences(reference)}
    return Question(question.text, reference, frozenset(topic), question.document)


@shared_until_changed
def read_questions(source: Source, columns: ColumnNames, split: str) -> Sequence[Question]:
    tasks = read_tasks(source, required=("question",), optional=("answer", "document"), columns=columns)
    for task in tasks:
        if not words(task.text("question")):
            raise InputError(f"{task.where}: {task.text('question')[:40]!r} is no question. Remove the row.")
        if len(task.text("question")) + len(task.text("answer")) > _LONGEST_TEXT:
            raise InputError(f"{task.where}: a task may have at most {_LONGEST_TEXT:,} characters.")
    tasks = pick_split(tasks, split, key=lambda task: task.text("document") or task.text("question"))
    return [Question(t.text("question"), t.text("answer"), document=t.text("document")) for t in tasks]


def _terms(text: str, elsewhere: set[str]) -> list[str]:
    """A passage's names and nouns, with those first that are its own, then names, then the longest."""
    terms = []
    for sentence in sentences(text):
        for found in _TERM.finditer(sentence):
            term, following = found["term"], found["following"]
            is_plain_opening = not found.start() and " " not in term
            ends_phrase = not following or not stem(following) or is_past(following)
            is_noun = stem(words(term)[-1]) and not (is_past(term) or is_adverb(term) or term in MONTHS)
            if ends_phrase and is_noun and not is_plain_opening:
                first, _, rest = term.partition(" ")
                terms.append(term if stems(first) else rest or term)  # As in "In Paris".
    ranked = sorted(terms, key=lambda t: (stems(t) <= elsewhere, t.islower(), -len(t)))
    return list(dict.fromkeys(ranked))
