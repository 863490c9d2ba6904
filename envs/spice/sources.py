"""Where passages and ready-made questions come from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from spicegym.corpus import Passage, open_corpus
from spicegym.envs.task_files import Entry, read_entries
from spicegym.errors import InputError
from spicegym.rewards.answers.question import Question
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed, tables_with
from spicegym.tasks.splits import pick_documents
from spicegym.text import words

ARTICLES = Path(__file__).parent / "articles"
QUESTIONS = {split: Path(__file__).parent / "questions" / f"{split}.json" for split in ("train", "test")}
"""Model-labelled questions, on 40 articles of the training split and on all of the test split."""
_SPLIT_BY = ("document", "passage", "question")
_OPENING_WORDS = 8


@dataclass(frozen=True)
class ReadyTask:
    text: str
    """The passage, which may be empty."""
    document: str
    entry: Entry

    @property
    def question(self) -> Question:
        return self.entry.question

    def row(self) -> dict[str, object]:
        """As a line of a task file."""
        question = self.question
        answers = {"options": question.options, "answer": question.label} if question.options else {}
        row = {"title": self.document, "context": self.text, "question": question.text}
        return {**row, **(answers or {"answers": question.answers})}


def passages(corpus: Source | None, columns: ColumnNames, split: str, length: int) -> Sequence[Passage]:
    documents = open_corpus(ARTICLES if corpus is None else corpus, columns=columns, passage_words=length)
    return documents.passages(split)


@shared_until_changed
def ready_tasks(source: Source, columns: ColumnNames, split: str) -> Sequence[ReadyTask]:
    tasks = [
        ReadyTask(entry.passage, next(filter(None, map(entry.task.text, _SPLIT_BY))), entry)
        for entry in read_entries(source, columns, also=("document",))
    ]
    return pick_documents(tasks, split, key=lambda task: task.document, text=lambda task: task.text)


def held_out_questions(corpus: Source, train: Iterable[Passage], test: Iterable[Passage]) -> list[ReadyTask]:
    """The questions that come with a corpus, if any do, on the documents of its test split.

    Rows without a title are split otherwise as tasks than as documents, so they are known by how they open.
    """

    def marks(item: Passage | ReadyTask) -> set[str]:
        return {item.document, " ".join(words(item.text)[:_OPENING_WORDS])}

    tables = tables_with(corpus, ("question", "answer", "passage"))
    try:
        tasks = [task for table in tables for task in ready_tasks(table, None, "all") if task.text]
    except InputError as error:
        raise InputError(
            f"The corpus's own questions are the run's test, and one is faulty. {error}"
        ) from None
    trained, held_out = ({mark for passage in split for mark in marks(passage)} for split in (train, test))
    return [task for task in tasks if marks(task) & held_out and not marks(task) & trained]
