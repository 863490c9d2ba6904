"""RAG-v0: finding passages, the prompts, the reward, and precision beside recall."""

import itertools
import random
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from spicegym.arguments import check_choice, check_number, check_whole
from spicegym.corpus import Corpus, open_corpus
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.rag.marking import REFUSAL, REWARDS, holds, mark
from spicegym.envs.retrieval.library import open_library, with_title
from spicegym.envs.spice.gaps import with_gap
from spicegym.envs.spice.sources import ARTICLES, ReadyTask, ready_tasks
from spicegym.envs.spice.writer import question_near
from spicegym.episode import Episode, clusters_of
from spicegym.errors import InputError
from spicegym.intervals import Estimate, interval
from spicegym.llm.small_models import ENTAILMENT_MODEL, EntailmentSource, load_entailment, on_worker
from spicegym.model import Message
from spicegym.rewards.answers.question import Question, make_question
from spicegym.rewards.formulas import f1
from spicegym.tasks.columns import parse_columns
from spicegym.tasks.reader import ColumnNames, Source

USUAL = "usual"
# The unusual ways draw the kinds of reply that `sd-ra-it` chooses among.
_TEMPLATES = {
    USUAL: '{passages}Answer in a few words. If the passages do not say, reply "{refusal}"\n{question}',
    "examples": "{passages}{question}\nShort answer:",
    "closed-book": "{question}\nShort answer:",
    "refusal": '{passages}{question}\nDo not answer this. Reply only with the words "{refusal}"',
}
KINDS = tuple(_TEMPLATES)
_EXAMPLES = (
    ("The lighthouse was built of granite in 1871.", "When was the lighthouse built?", "1871"),
    ("Otters eat fish, and sleep in dens called holts.", "What are otters' dens called?", "holts"),
    ("The harbour is run by the town council.", "Who runs the harbour?", "the town council"),
)


def conversation(kind: str, passages: Sequence[str], question: str) -> list[Message]:
    """It ends with the question. Without examples before it, a small model seldom answers briefly."""
    messages = []
    for passage, asked, answer in _EXAMPLES if kind in ("examples", "closed-book") else ():
        messages += [
            _asking("examples", [passage], asked),
            {"role": "assistant", "content": f"Answer: {answer}"},
        ]
    return [*messages, _asking(kind, passages, question)]


def _asking(kind: str, passages: Sequence[str], question: str) -> Message:
    shown = "".join(f"{passage}\n\n" for passage in passages)
    text = _TEMPLATES[kind].format(passages=shown, question=f"Question: {question}", refusal=REFUSAL)
    return {"role": "user", "content": text}


_FEEDBACK = {"correct": "Correct.", "refused": "No answer given.", "wrong": "Incorrect."}


class RagEnv(TextEnv):
    """Answer a question from the passages that a search finds, or abstain. They may not hold the answer.

    A right answer in any words earns 1, a refusal 0, and anything else -1.

    Args:
        tasks: A file with a `question` and an `answer`. Without `corpus`, its own passages are searched.
        passages: How many are shown. The paper shows 4.
        withheld: The share of episodes in which the search skips every passage that holds the answer.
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
        entailment: EntailmentSource = ENTAILMENT_MODEL,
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
        kind = check_choice("prompt", self._options.get("prompt", USUAL), KINDS)
        *self.conversation_so_far, last = conversation(kind, self._found, question.shown())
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


def figures(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    """Precision alone is best for a model that nearly always refuses, so recall comes with it."""
    attempted = [episode for episode in episodes if not episode.info["refused"]]
    answerable = [episode for episode in episodes if episode.info["answer_present"]]
    precision, recall = _share(attempted, "correct"), _share(answerable, "correct")
    return {
        "precision": precision,
        "recall": recall,
        "f1": _f1_estimate(precision, recall),
        "false_refusals": _share(answerable, "refused"),
    }


def _share(episodes: Sequence[Episode], key: str) -> Estimate:
    if not episodes:
        return Estimate(0.0, (0.0, 1.0))
    values = [float(episode.info[key]) for episode in episodes]
    return Estimate(fmean(values), interval(values, clusters_of(episodes)))


def _f1_estimate(precision: Estimate, recall: Estimate) -> Estimate:
    """It rises with both parts, so their bounds give an interval that errs on the wide side."""
    low, high = map(f1, precision.ci95, recall.ci95)
    return Estimate(f1(precision.mean, recall.mean), (low, high))
