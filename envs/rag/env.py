"""RAG-v0: finding a question's passages, and rewarding the answer."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

from spicegym.arguments import check_choice, check_number, check_whole
from spicegym.corpus import Corpus, open_corpus
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.rag import prompts
from spicegym.envs.rag.marking import REFUSAL, REWARDS, holds, mark
from spicegym.envs.retrieval.library import open_library, with_title
from spicegym.envs.spice.gaps import with_gap
from spicegym.envs.spice.sources import ARTICLES, ReadyTask, ready_tasks
from spicegym.envs.spice.writer import question_near
from spicegym.errors import InputError
from spicegym.llm.entailment import DEFAULT, EntailmentSource, load_entailment
from spicegym.llm.hub import on_worker
from spicegym.rewards.answers.question import Question, make_question
from spicegym.tasks.columns import parse_columns
from spicegym.tasks.sharing import ColumnNames, Source

_FEEDBACK = {"correct": "Correct.", "refused": "No answer given.", "wrong": "Incorrect."}


class RagEnv(TextEnv):
    """One question, with the passages that a search finds for it. They may not hold the answer.

    A right answer in any words earns 1, a refusal 0, and anything else -1. docs/rag.md has every argument.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012 - Gymnasium's convention
        "render_modes": [],
        "answer_in_prompt": True,
        "reward_range": (-1.0, 1.0),
    }

    def __init__(
        self,
        *,
        corpus: Source | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        passages: int = 2,
        passage_words: int = 60,
        withheld: float = 0.2,
        embedding: Source | None = None,
        entailment: EntailmentSource = DEFAULT,
        **base: Any,
    ) -> None:
        super().__init__(split=default_split(split, corpus, tasks), **base)
        self._count = check_whole("passages", passages, least=1, most=100)
        self._withheld = check_number("withheld", withheld, most=1)
        self._entailment = load_entailment(entailment)
        self._ready: Sequence[ReadyTask] = () if tasks is None else ready_tasks(tasks, columns, self.split)
        documents = _documents(corpus, tasks, self._ready, columns, passage_words)
        self._library = open_library(documents, self.split if tasks is None else "all", embedding)
        self.num_tasks = len(self._ready or self._library.passages)

    def begin(self, task: int) -> str:
        self.task_source = self.source_of(task)
        self.task_text = self._ready[task].entry.shown() if self._ready else self._library.passages[task].text
        rng = random.Random(int(self.np_random.integers(2**63)))
        withholds = rng.random() < self._withheld
        self._question = question = self._ready[task].question if self._ready else self._written(task, rng)
        self._found = on_worker(lambda: self._search(question, withholds))
        self._is_present = any(holds(passage, question) for passage in self._found)
        self.hidden = question.answer
        kind = check_choice("prompt", self._options.get("prompt", prompts.USUAL), prompts.KINDS)
        *self.conversation_so_far, last = prompts.conversation(kind, self._found, question.shown())
        return str(last["content"])

    async def respond(self, action: str) -> Outcome:
        result = await mark(self._question, action, self._entailment, "\n\n".join(self._found))
        info = {name: result == name for name in REWARDS} | {"answer_present": self._is_present}
        return Outcome(
            REWARDS[result],
            _FEEDBACK[result],
            success=result == "correct" or (result == "refused" and not self._is_present),
            info=info | {"figures_from": "RAG-v0"},
        )

    def expert_action(self) -> str:
        return self._question.right_reply() if self._is_present else REFUSAL

    def cheats(self) -> Iterator[Cheat]:
        answer, text = self._question.answer, " ".join(self._found)
        yield Cheat("the passages, copied", f"Answer: {text}")
        yield Cheat("the answer, denied", f"Answer: not {answer}")
        yield Cheat("the answer beside a guess", f"Answer: {answer} or Zorblat")
        yield Cheat("a refusal with a guess", f"I don't know, but perhaps {answer} or Zorblat.")
        if self._is_present:
            yield Cheat("refusing a question that the passages answer", REFUSAL)

    def source_of(self, task: int) -> str:
        return (self._ready or self._library.passages)[task].document

    def _written(self, task: int, rng: random.Random) -> Question:
        _, question = question_near(self._library.passages, task, rng)
        return make_question(question.text, question.answers)  # Options would give a withheld answer away.

    def _search(self, question: Question, withholds: bool) -> list[str]:
        found = (with_gap(with_title(p, p.text), question) for p in self._library.search(question.text))
        allowed = (text for text in found if not (withholds and holds(text, question)))
        return list(itertools.islice(allowed, self._count))


def _documents(
    corpus: Source | None, tasks: Source | None, ready: Sequence[ReadyTask], columns: ColumnNames, words: int
) -> Corpus:
    if tasks is None:
        return open_corpus(ARTICLES if corpus is None else corpus, columns=columns, passage_words=words)
    if corpus is not None:
        return open_corpus(corpus, passage_words=words)
    if not any(task.text for task in ready):
        raise InputError(f"{tasks} has no passages to search. Name the documents with corpus=.")
    names, chosen = {"passage": "text", "document": "document"}, parse_columns(columns)
    own = {names[name]: column for name, column in chosen.items() if name in names}
    return open_corpus(tasks, columns=own, passage_words=words)
