"""Where passages and ready-made questions come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spicegym.corpus import Passage, open_corpus
from spicegym.envs.task_files import Entry, read_entries
from spicegym.rewards.answers.question import Question
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed
from spicegym.tasks.splits import pick_documents

ARTICLES = Path(__file__).parent / "articles"
_SPLIT_BY = ("document", "passage", "question")


@dataclass(frozen=True)
class ReadyTask:
    text: str
    """The passage, which may be empty."""
    document: str
    entry: Entry

    @property
    def question(self) -> Question:
        return self.entry.question


def passages(corpus: Source | None, columns: ColumnNames, split: str, words: int) -> Sequence[Passage]:
    documents = open_corpus(ARTICLES if corpus is None else corpus, columns=columns, passage_words=words)
    return documents.passages(split)


@shared_until_changed
def ready_tasks(source: Source, columns: ColumnNames, split: str) -> Sequence[ReadyTask]:
    tasks = [
        ReadyTask(entry.passage, next(filter(None, map(entry.task.text, _SPLIT_BY))), entry)
        for entry in read_entries(source, columns, also=("document",))
    ]
    return pick_documents(tasks, split, key=lambda task: task.document, text=lambda task: task.text)
