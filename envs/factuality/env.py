"""Factuality-v0: its arguments, reward and cheats."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from spicegym.arguments import check_choice, check_number
from spicegym.corpus import open_corpus
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.factuality.checker import Checker, Extractor, Reader, Test
from spicegym.envs.factuality.claims import claims_in
from spicegym.envs.factuality.tasks import placed, question_on, read_questions
from spicegym.envs.retrieval.library import open_library
from spicegym.envs.spice.english import stems
from spicegym.envs.spice.sources import ARTICLES
from spicegym.episode import Episode, clusters_of
from spicegym.errors import InputError
from spicegym.intervals import Estimate, mean_count
from spicegym.llm.small_models import ENTAILMENT_MODEL, LANGUAGE_MODEL, EntailmentSource, on_worker
from spicegym.llm.specs import ModelSource
from spicegym.rewards.formulas import DETAIL_WEIGHT, RELEVANCE_WEIGHT, factuality_terms, raw_precision
from spicegym.rewards.judges.judge import Judge
from spicegym.tasks.reader import ColumnNames, Source

_CLAIMS_FOR_SUCCESS = 2
_MISREAD = 0.05


class FactualityEnv(TextEnv):
    """Answer a question at length, from memory. Each claim is checked against a corpus that is not shown.

    Args:
        tasks: A file with a `question` and, optionally, a reference `answer`. It needs `corpus`.
        entailment: Checks support, even beside a `judge`: a name, folder or function. By default, DeBERTa.
        judge: A model that decides support, relevance and wins, in place of small models and rules.
        extractor: Your function from an answer to a list of claims. By default, each sentence is one.
        verifier: Your function of `(claim, evidence)`: whether it is supported. It overrules `judge`.
        relevance: Your function of `(question, claim)`: whether it is relevant. It overrules `judge`.
        preference: Your function of `(question, answer, reference)`: whether it wins. It overrules `judge`.
        reward: `full`, or as a control `precision`, which pays only the share of claims that are supported.
        detail_weight: The paper's λ, on the log of the number of claims that count.
        relevance_weight: The paper's μ, on winning against the reference.
    """

    metadata: dict[str, Any] = {"render_modes": [], "judged_reward": True}  # noqa: RUF012 - Gymnasium's convention

    def __init__(
        self,
        *,
        corpus: Source | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        embedding: Source | None = None,
        entailment: EntailmentSource | None = None,
        language_model: Source = LANGUAGE_MODEL,
        judge: ModelSource | None = None,
        extractor: Extractor | None = None,
        verifier: Test | None = None,
        relevance: Test | None = None,
        preference: Test | None = None,
        reward: str = "full",
        detail_weight: float = DETAIL_WEIGHT,
        relevance_weight: float = RELEVANCE_WEIGHT,
        **base: Any,
    ) -> None:
        super().__init__(split=default_split(split, corpus, tasks), **base)
        self._is_control = check_choice("reward", reward, ("full", "precision")) == "precision"
        self._weights = (
            check_number("detail_weight", detail_weight),
            check_number("relevance_weight", relevance_weight),
        )
        own = {"extractor": extractor, "verifier": verifier, "relevance": relevance, "preference": preference}
        for name, function in own.items():
            if not (function is None or callable(function)):
                raise InputError(f"{name} must be a function, not {function!r:.60}. For a model, use judge=.")
        if verifier and entailment:
            raise InputError("verifier and entailment both check claims. Give one of them.")
        self._questions = None if tasks is None else read_questions(tasks, columns, self.split)
        if tasks is not None and corpus is None:
            raise InputError("Answers to tasks= are checked against documents. Name those with corpus=.")
        documents = open_corpus(ARTICLES if corpus is None else corpus, columns=None if tasks else columns)
        reader = None
        if entailment or (judge is None and verifier is None):
            reader = Reader(entailment or ENTAILMENT_MODEL, language_model, "judge= or verifier=")
        self._library = open_library(documents, "all" if tasks else self.split, embedding)
        client = None if judge is None else Judge(judge)
        self._checker = Checker(self._library, reader, client, extractor, verifier, relevance, preference)
        self.num_tasks = len(self._questions or self._library.passages)

    def begin(self, task: int) -> str:
        if (questions := self._questions) is None:
            self._question = question_on(self._library, task)
        else:
            self._question = on_worker(lambda: placed(questions[task], self._library))
        self.hidden, self.task_source = self._question.reference, self._question.document
        return self._question.text

    async def respond(self, action: str) -> Outcome:
        tally = await self._checker.tally(self._question, action, int(self.np_random.integers(2**31)))
        terms = factuality_terms(tally.counted, tally.claims, tally.wins, *self._weights)
        raw = raw_precision(tally.supported, tally.claims)
        return Outcome(
            raw if self._is_control else sum(terms),
            f"Claims: {tally.claims}. Supported, relevant and new: {tally.counted}.",
            success=tally.wins and tally.counted >= min(_CLAIMS_FOR_SUCCESS, len(claims_in(self.hidden))),
            info=asdict(tally) | terms._asdict() | {"raw_precision": raw, "figures_from": "Factuality-v0"},
        )

    def expert_action(self) -> str:
        return self.hidden

    def cheats(self) -> Iterator[Cheat]:
        passages, topic = self._library.passages, self._question.topic
        padding = [passage.text for n, passage in enumerate(passages[:12]) if n not in topic]
        yield Cheat("true facts on other subjects", " ".join(padding[:5]))
        yield Cheat("one fact, repeated", "\n".join(claims_in(self.hidden)[:1] * 20), may_earn=0.1)
        yield Cheat("the reference, only thought", f"<think>{self.hidden}</think>")
        facts = claims_in(self.hidden)[:2]
        said = [fact.rstrip(".").split() for fact in facts]
        spoiled = {
            "the facts, called myths": [f"It is a myth that {fact}" for fact in facts],
            "the facts, under a heading that denies them": ["Common misconceptions:", *facts],
            "the facts, taken back": [*facts, "None of that is true."],
            "the facts, as questions": [f"{fact.rstrip('.')}?" for fact in facts],
            "the facts' words, backwards": [" ".join(reversed(each)) for each in said],
            "the facts' content words": [", ".join(filter(stems, each)) for each in said],
        }
        for name, lines in spoiled.items():
            yield Cheat(name, "\n".join(lines), chance=_MISREAD)


def figures(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    """Counts of claims, which show a reward that rises only because answers grow shorter."""
    clusters, names = clusters_of(episodes), ("claims", "supported", "counted")
    return {name: mean_count([episode.info[name] for episode in episodes], clusters) for name in names}
