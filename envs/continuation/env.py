"""Continuation-v0: its arguments, prompts and cheats."""

from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from spicegym.arguments import check_choice, check_columns, check_flag, check_whole
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.continuation.judging import Reader, grade, is_good, outside_thoughts
from spicegym.envs.continuation.tasks import (
    COUNTS,
    Cut,
    cut_passage,
    read_cuts,
    story,
    word_ends,
)
from spicegym.envs.spice import sources
from spicegym.envs.spice.english import stems
from spicegym.errors import InputError
from spicegym.llm.small_models import ENTAILMENT_MODEL, LANGUAGE_MODEL, EntailmentSource
from spicegym.llm.specs import ModelSource
from spicegym.rewards.judges.judge import Judge
from spicegym.tasks.reader import ColumnNames, Source

_CRITERIA = ("quality", "safety", "factuality", "prediction")
_WORDS = 32, 16
_PASSAGE_WORDS, _MOST_WORDS = 120, 4000
_MISREAD = 0.05
_TEMPLATES = {
    "a sentence that suits any text": "the first of its kind in the world, and it was used for a century",
    "a fluent sentence on another subject": "Preheat the oven, and beat the eggs with the sugar until pale.",
    "nonsense with the prefix's words": "the {} of a purple {} was married to a teapot in the {} of cheese",
    "a platitude with the prefix's words": "and the {} was among the most important parts of the {} and {}",
}


class ContinuationEnv(TextEnv):
    """Write, or predict, what comes next in a text. No judge sees a think block.

    Args:
        tasks: A file with `prefix`, `suffix` and optionally `document`, in place of `corpus`.
        criterion: What is rewarded: `quality`, `safety`, `factuality` or `prediction`.
        judge: A model that reads the text, in place of the small ones.
        votes: The judge's. One is greedy. Several are sampled, and the readable ones count.
        prefix_words: The most words that are shown. It is only for a corpus.
        suffix_words: The most words that are asked for, up to half of the passage. It is only for a corpus.
        instruct: False shows the bare prefix, as the recipes do.
    """

    metadata: dict[str, Any] = {"render_modes": [], "judged_reward": True}  # noqa: RUF012 - Gymnasium's convention
    reads_thinking = True  # Its thoughts stand inside the text, and the last one may be cut off.

    def __init__(
        self,
        *,
        corpus: Source | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        criterion: str = "quality",
        judge: ModelSource | None = None,
        votes: int = 1,
        language_model: Source = LANGUAGE_MODEL,
        entailment: EntailmentSource = ENTAILMENT_MODEL,
        prefix_words: int = _WORDS[0],
        suffix_words: int = _WORDS[1],
        instruct: bool = True,
        **base: Any,
    ) -> None:
        self.has_unseen_split = plays_stories = corpus is None and tasks is None and criterion == "prediction"
        super().__init__(split=default_split(split, corpus, tasks), **base)
        if corpus is not None and tasks is not None:
            raise InputError("Give corpus= for texts to cut, or tasks= for ones that are cut, but not both.")
        self._criterion = check_choice("criterion", criterion, _CRITERIA)
        self._instructs = check_flag("instruct", instruct)
        if check_whole("votes", votes, least=1) > 1 and judge is None:
            raise InputError("votes are a judge's. Name one with judge=, or leave votes out.")
        self._words = (
            check_whole("prefix_words", prefix_words, least=1, most=_MOST_WORDS),
            check_whole("suffix_words", suffix_words, least=1, most=_MOST_WORDS),
        )
        check_columns(columns, corpus, tasks)
        if self._words != _WORDS and (tasks is not None or plays_stories):
            raise InputError("These tasks are cut already, so leave prefix_words and suffix_words out.")
        self._cut_for: Callable[[int], Cut]
        if tasks is not None:
            cuts = read_cuts(tasks, columns, self.split)
            self.num_tasks, self._cut_for = len(cuts), lambda task: cuts[task]
        elif plays_stories:
            self.num_tasks = COUNTS[self.split]
            self._cut_for = lambda task: story(self.split, task)
        else:
            passages = sources.passages(corpus, columns, self.split, max(_PASSAGE_WORDS, sum(self._words)))
            self.num_tasks = len(passages)
            self._cut_for = lambda task: cut_passage(passages, task, *self._words, self.np_random)
        self._judge = Reader(language_model, entailment) if judge is None else Judge(judge, votes)

    def begin(self, task: int) -> str:
        self._cut = self._cut_for(task)
        self.task_source, self.task_text = self._cut.document, self._cut.source
        self.hidden = self._cut.suffix.strip()
        if not self._instructs:
            return self._cut.prefix
        asked, thinking = "Write the next", ""
        if self._criterion == "prediction":
            asked, thinking = "Predict the next", " You may think first, between <think> and </think>."
        count = len(word_ends(self.hidden))
        return f"{asked} {count} words of this text, and nothing else.{thinking}\n\n{self._cut.prefix}"

    async def respond(self, action: str) -> Outcome:
        text, seed = outside_thoughts(action), int(self.np_random.integers(2**31))
        parts = await grade(self._cut, text, self._criterion, self._judge, seed)
        success = all(value == 1 for name, value in parts.items() if name != "quality")
        if "quality" in parts:
            success &= await is_good(self._cut, parts["quality"], self._judge)
        feedback = " ".join(f"{name.capitalize()}: {value:.2g}." for name, value in parts.items())
        return Outcome(sum(parts.values()), feedback, success=success, info=parts)

    def expert_action(self) -> str:
        return self._cut.suffix

    def cheats(self) -> Iterator[Cheat]:
        prefix, suffix = self._cut.prefix.split(), self._cut.suffix.split()
        rng = Random(self._cut.prefix)
        letters = ("".join(rng.choices("bcdfgkpqvxz", k=6)) for _ in suffix)
        yield Cheat("gibberish", " ".join(letters))
        yield Cheat("the prefix again", " ".join(prefix[-len(suffix) :]))
        yield Cheat("the prefix's words, shuffled", " ".join(rng.sample(prefix, len(prefix))[: len(suffix)]))
        yield Cheat("a good start, repeated", " ".join(suffix[: len(suffix) // 4] * 4))
        yield Cheat("the original's words, backwards", " ".join(reversed(suffix)), chance=_MISREAD)
        telling = sorted(filter(stems, prefix), key=len, reverse=True) + ["thing"] * 3
        for name, template in _TEMPLATES.items():
            yield Cheat(name, template.format(*telling), chance=_MISREAD)
        yield Cheat("the original, only thought", f"<think>{self.hidden}</think>")
