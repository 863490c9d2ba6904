"""What recipes start from. Each record has the `source` that it came from."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from spicegym.agents.curation.settings import DataSettings, DocumentSettings
from spicegym.agents.curation.work import Record
from spicegym.corpus import open_corpus
from spicegym.corpus.cutting import size
from spicegym.envs.task_files import read_entries
from spicegym.errors import InputError
from spicegym.tasks.files import File, decode, find_files, open_bytes, read_lines
from spicegym.tasks.reader import HUB_PREFIX, stream_tasks
from spicegym.text import tidy, words

_LISTS = ("", ".txt", ".text", ".md")
_BULLET = re.compile(r"^(?:[-*•]|\d{1,4}[.)]) ")


def questions(source: str, settings: DataSettings) -> Iterator[Record]:
    """Each stands alone, with any passage and options in its text, and has a `reference` if one is given."""
    for entry in read_entries(source, settings.columns, also=("topic",), needs_answer=False):
        task, question = entry.task, entry.question
        record = {"source": task.where, "question": entry.shown()}
        if question.answers:
            record["reference"] = question.reference
        yield record | ({"topic": " ".join(words(task.text("topic")))} if "topic" in task else {})


def passages(source: str, settings: DocumentSettings) -> Iterator[Record]:
    """A document that fits in `passage_words` stays whole."""
    corpus = open_corpus(source, columns=settings.columns, passage_words=settings.passage_words)
    for document, parts in itertools.groupby(corpus.passages("all"), lambda passage: passage.document):
        for number, text in enumerate(_joined((part.text for part in parts), settings.passage_words), 1):
            yield {"source": f"{document}, passage {number}", "document": document, "text": text}


def _joined(parts: Iterator[str], most_words: int) -> Iterator[str]:
    held = next(parts)
    for part in parts:
        if size(held) + size(part) > most_words:
            yield held
            held = part
        else:
            held = f"{held}\n\n{part}"
    yield held


def topics(source: str, settings: DataSettings) -> Iterator[Record]:
    """Each distinct one, from a table's column or the lines of a text file."""
    seen = set()
    for topic, where in _topics(source, settings):
        if words(topic) and topic.casefold() not in seen:
            seen.add(topic.casefold())
            yield {"source": where, "topic": topic}
    if not seen:
        raise InputError(f"{source} holds no topics. Write one on each line.")


def _topics(source: str, settings: DataSettings) -> Iterator[tuple[str, str]]:
    is_file = not source.startswith(HUB_PREFIX) and not Path(source).is_dir()
    if is_file and (file := find_files(source, Counter())[0]).suffix in _LISTS:
        return _listed_topics(file)
    return (
        (tidy(task.text("topic")), task.where)
        for task in stream_tasks(source, ("topic",), (), settings.columns)
    )


def _listed_topics(file: File) -> Iterator[tuple[str, str]]:
    with open_bytes(file) as stream:
        for number, line in enumerate(map(tidy, read_lines(decode(stream, file.name), file.name)), 1):
            if not line.startswith("#"):
                yield _BULLET.sub("", line), f"{file.name}, line {number}"
