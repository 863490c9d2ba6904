"""spicegym's grader beside math-verify: `python -m experiments.grader FOLDER`.

FOLDER holds `pairs_*.jsonl` files whose rows have `gold`, `answer`, `equivalent` and `form`.
"""

import argparse
import importlib.util
import logging
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from experiments.measuring import timed
from spicegym.errors import InputError
from spicegym.rewards import equivalent, grade


class Pair(BaseModel):
    gold: str
    answer: str
    equivalent: bool
    form: str = "bare"


@dataclass(frozen=True)
class Call:
    label: bool
    verdict: bool | None
    seconds: float


Grader = Callable[[Pair], bool | None]


def ours(pair: Pair) -> bool | None:
    return (grade if pair.form == "reply" else equivalent)(pair.gold, pair.answer)


def math_verify(pair: Pair) -> bool:
    """With its defaults, and bare answers boxed as it expects."""
    from math_verify import parse, verify

    def boxed(text: str) -> str:
        return rf"$\boxed{{{text.strip().strip('$')}}}$"

    return bool(
        verify(parse(boxed(pair.gold)), parse(pair.answer if pair.form == "reply" else boxed(pair.answer)))
    )


def read_pairs(path: Path) -> list[Pair]:
    pairs = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        try:
            pairs += [Pair.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise InputError(f"{path}, line {number}: give gold, answer and equivalent as JSON.") from error
    return pairs


def measure(pairs: Sequence[Pair], graders: dict[str, Grader]) -> dict[str, list[Call]]:
    """Each pair goes once to each grader in turn, so that all meet the same load."""
    calls: dict[str, list[Call]] = {name: [] for name in graders}
    for pair in pairs:
        for name, grader in graders.items():
            seconds, verdict = timed(grader, pair)
            calls[name].append(Call(pair.equivalent, verdict, seconds))
    return calls


def summarise(title: str, calls: dict[str, list[Call]]) -> str:
    lines = []
    medians = {name: statistics.median(call.seconds for call in made) for name, made in calls.items()}
    for name, made in calls.items():
        right = sum(bool(call.verdict) == call.label for call in made)
        unequal = [call for call in made if not call.label]
        lines.append(
            f"{title:<11} {name:<12} right {right:>3}/{len(made):<3} {right / len(made):6.1%}"
            f"  false yes {sum(bool(call.verdict) for call in unequal):>2}/{len(unequal):<3}"
            f"  undecided {sum(call.verdict is None for call in made):>2}"
            f"  median {medians[name] * 1000:6.2f} ms"
        )
    if "math-verify" in medians:
        lines[0] += f"  {medians['math-verify'] / medians['spicegym']:.1f}x faster"
    return "\n".join(lines)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args(arguments).folder
    try:
        files = {
            path.stem: pairs for path in sorted(folder.glob("pairs_*.jsonl")) if (pairs := read_pairs(path))
        }
    except InputError as error:
        parser.error(str(error))
    if not files:
        parser.error(f"{folder} has no pairs_*.jsonl file with a pair in it.")
    graders: dict[str, Grader] = {"spicegym": ours}
    if importlib.util.find_spec("math_verify"):
        logging.getLogger("math_verify").setLevel(logging.CRITICAL)
        graders["math-verify"] = math_verify
    else:
        print('To compare with math-verify, run: pip install "math-verify==0.9.*"')
    measure(
        [Pair(gold=r"\frac{x}{2} + 1", answer="1 + 0.5x", equivalent=True)], graders
    )  # Start-up is not timed.
    everything: dict[str, list[Call]] = {name: [] for name in graders}
    for stem, pairs in files.items():
        calls = measure(pairs, graders)
        print(summarise(stem.removeprefix("pairs_"), calls), flush=True)
        for name, made in calls.items():
            everything[name] += made
    print(summarise("all", everything))


if __name__ == "__main__":
    main()
