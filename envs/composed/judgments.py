"""One side of a pair: what the judge is shown, and how its judgments are graded."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from spicegym.envs.composed.pairs import Pair
from spicegym.episode import Episode, Group
from spicegym.intervals import Estimate, interval
from spicegym.rewards.formulas import consistency, is_flip, score_order
from spicegym.rewards.judges.prompts import (
    Exchange,
    has_mark,
    judge_prompt,
    read_choice,
    read_rightness,
    read_score,
    read_scores,
    shown_actions,
    without_verdicts,
)
from spicegym.rewards.thoughts import without_thinking
from spicegym.rewards.votes import answer_of

ONE_REPLY = ("pointwise", "right-wrong")
LABELS = ("pair", "side")
_LONGEST_QUOTE = 80


@dataclass(frozen=True)
class Item:
    pair: Pair
    mode: str
    chosen_first: bool
    """A mode that shows one reply shows the first."""
    shows_reference: bool

    def prompt(self) -> str:
        replies = [self.pair.chosen, self.pair.rejected][:: self._order]
        shown = replies[:1] if self.mode in ONE_REPLY else replies
        reference = self.pair.reference if self.shows_reference else ""
        return judge_prompt(self.mode, self.pair.prompt, shown, reference)

    def right_judgment(self) -> str:
        first, second = (f"{score:.9f}".rstrip("0").rstrip(".") for score in self.pair.scores[:: self._order])
        return {
            "verdict": "[[A]]" if self.chosen_first else "[[B]]",
            "scores": f"<score_A>{first}</score_A><score_B>{second}</score_B>",
            "pointwise": f"<score>{first}</score>",
            "right-wrong": "[[RIGHT]]" if self.chosen_first else "[[WRONG]]",
        }[self.mode]

    def worked_judgment(self) -> str:
        """It quotes the answers first, since a small model compares texts far better by copying them."""
        better, worse = map(_quoted_answer, (self.pair.chosen, self.pair.rejected))
        first, second = [better, worse][:: self._order]
        if self.mode in ONE_REPLY:
            right = _quoted(self.pair.reference) if self.shows_reference else better
            steps = f"{right} is right.\n{first} is {'right' if self.chosen_first else 'wrong'}."
        else:
            steps = f"{first} is A.\n{second} is B.\nThe right one:\n{better} is {'BA'[self.chosen_first]}."
        return f"{steps} {self.right_judgment()}"

    def grade(self, judgment: str) -> dict[str, Any]:
        """The parts of the reward. `favours_first` is for A, or for the one reply that is shown."""
        parts: dict[str, Any] = {"mode": self.mode, "figures_from": "Judge-v0"}
        favours_first: bool | None
        if self.mode == "right-wrong":
            favours_first = read_rightness(judgment)
        elif self.mode == "pointwise":
            score, middle = read_score(judgment), sum(self.pair.scores) / 2
            favours_first = None if score is None or score == middle else score > middle
            parts |= {"shows_chosen": self.chosen_first} | ({} if score is None else {"score": score})
        else:
            favours_first = self._pairwise(judgment)
        if favours_first is not None:
            parts["favours_first"] = favours_first
        return parts | {"readable": favours_first is not None, "correct": favours_first == self.chosen_first}

    @property
    def _order(self) -> int:
        return 1 if self.chosen_first else -1

    def _pairwise(self, judgment: str) -> bool | None:
        """A verdict outranks any scores that come with it. Equal scores favour neither."""
        if self.mode == "verdict" or has_mark(judgment):
            return None if (choice := read_choice(judgment)) is None else choice == "A"
        scores = read_scores(judgment, "AB")
        return None if scores is None or scores[0] == scores[1] else scores[0] > scores[1]


def _quoted_answer(reply: Exchange) -> str:
    return _quoted(answer_of(shown_actions(reply)[-1]) or "")


def _quoted(answer: str) -> str:
    return f'"{without_verdicts(without_thinking(answer))[:_LONGEST_QUOTE]}"'


def compare_sides(one: Group, other: Group) -> None:
    """Match each judgment of one side with one of the other, and add what they earn together to `info`."""
    for first, second in zip(one, other, strict=False):
        parts = _together(first, second)
        first.info |= parts
        second.info |= parts


def figures(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    """Over the pairs that were judged from both sides. Guessing is consistent a quarter of the time."""
    sides: dict[int, tuple[Group, Group]] = {}
    for episode in episodes:
        sides.setdefault(episode.info["pair"], ([], []))[episode.info["side"]].append(episode)
    found: dict[str, list[tuple[float, Hashable]]] = {}
    by_source = len({episode.source for episode in episodes}) > 1
    for pair, (one, other) in sides.items():
        for first, second in zip(one, other, strict=False):
            parts = {"accuracy": (first.success + second.success) / 2, **_together(first, second)}
            for name, value in parts.items():
                found.setdefault(name, []).append((value, first.source if by_source else pair))
    columns = {name: tuple(zip(*rows, strict=True)) for name, rows in found.items()}
    return {
        name: Estimate(fmean(values), interval(values, pairs)) for name, (values, pairs) in columns.items()
    }


def _together(first: Episode, second: Episode) -> dict[str, float]:
    parts = {"consistent": consistency([first.success], [second.success])[0]}
    if first.info["mode"] == "pointwise":
        chosen, rejected = (first, second) if first.info["shows_chosen"] else (second, first)
        parts["in_order"] = score_order([chosen.info.get("score")], [rejected.info.get("score")])[0]
    elif first.info["mode"] not in ONE_REPLY:
        parts["flipped"] = float(is_flip(first.info.get("favours_first"), second.info.get("favours_first")))
    return parts
