"""The questions: those of a file that names each one's half, and the bundled chains of arithmetic."""

import functools
import json
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, cycle, islice
from typing import Any

from spicegym.errors import InputError
from spicegym.seeds import derive_seed
from spicegym.spaces import MAX_TEXT_LENGTH
from spicegym.tasks import Task, pick_split, read_tasks
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed
from spicegym.tasks.splits import cutoff, rank


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    half: str
    """"easy" or "hard"."""
    part: str = "math"
    """Or "general". The two weigh the same in a half's metrics."""
    puzzle: Mapping[str, Any] | None = None
    """reasoning-gym's metadata, if that library made the question."""
    template: str = ""


_HALVES = {"overthinking": "easy", "easy": "easy", "underthinking": "hard", "hard": "hard"}
_SUBSET = re.compile(rf"({'|'.join(_HALVES)})[-_ ]?(?:bench|general|(math)s?)?")
_LONGEST_QUESTION = MAX_TEXT_LENGTH - 1000


@shared_until_changed
def read_questions(source: Source, columns: ColumnNames, split: str) -> Sequence[Question]:
    optional = ("answer", "subset", "half", "metadata")
    tasks = read_tasks(source, required=("question",), optional=optional, columns=columns)
    return pick_split([_question(task) for task in tasks], split, key=lambda q: " ".join(q.text.split()))


def _question(task: Task) -> Question:
    names = task.text("subset"), task.text("half")  # A user's own subset may be a subject.
    if not (subset := _SUBSET.fullmatch(names[0].lower()) or _SUBSET.fullmatch(names[1].lower())):
        name = names[1] or names[0]
        problem = f"{name[:40]!r} names no half" if name else "the row names no half"
        raise InputError(
            f"{task.where}: {problem}. Give it a 'half' of easy or hard, "
            "or a 'subset' of overthinkingbench or underthinkingbench."
        )
    if len(text := task.text("question")) > _LONGEST_QUESTION:
        raise InputError(f"{task.where}: a question may have at most {_LONGEST_QUESTION:,} characters.")
    # Only the published hard half has puzzles. Another file's metadata may be anything.
    metadata = _metadata(task) if subset[1] == "underthinking" else {}
    puzzle = metadata if isinstance(metadata.get("source_dataset"), str) else None
    # A puzzle with many right answers keeps one as an example.
    answer = str(metadata.get("example_answer") or task.text("answer"))
    if not answer:
        raise InputError(
            f'{task.where}: there is no answer. Fill it in, or name its column with columns="answer=NAME".'
        )
    generator = puzzle["source_dataset"] if puzzle else ""
    return Question(text, answer, _HALVES[subset[1]], "math" if subset[2] else "general", puzzle, generator)


def _metadata(task: Task) -> dict[str, Any]:
    value = task.get("metadata", {})
    try:
        metadata = json.loads(value if isinstance(value, str) else json.dumps(value, default=str))
    except (ValueError, RecursionError):
        metadata = None
    if not isinstance(metadata, dict):
        raise InputError(f"{task.where}: metadata must be a JSON object, as the published file has it.")
    return metadata


STEPS = {1: 3, 2: 6, 3: 12, 4: 24}
"""Of a hard question, by level."""
_IN_EACH_HALF = {"train": 500, "test": 100}
_TEST_RANKS_END = cutoff(0, 2**63)
_PEOPLE = ("Ada", "Ben", "Chen", "Dara", "Eli", "Farah", "Gus", "Hana", "Ivo", "June", "Kofi", "Lena")
_THINGS = ("apples", "books", "coins", "marbles", "pencils", "shells", "stamps", "stickers")

Step = tuple[str, int]
"""An operation, which is one of + - *, and its number."""


@functools.cache
def bundled(split: str, level: int, keeps_twins: bool = False) -> Sequence[Question]:
    """Easy and hard questions take turns. No training question has the numbers and answer of a test one.

    `keeps_twins` gives the training list that runs of format 1 go on with.
    """
    if split == "all":
        return [*bundled("train", level, keeps_twins), *bundled("test", level)]
    halves = _half("easy", 1, split, keeps_twins), _half("hard", STEPS[level], split, keeps_twins)
    return list(chain.from_iterable(zip(*halves, strict=True)))


def _half(half: str, steps: int, split: str, keeps_twins: bool) -> list[Question]:
    if split == "unseen":
        trained = set(map(_content, _half(half, steps, "train", keeps_twins)))
        return list(
            islice((q for q in _retold(half, steps) if _content(q) not in trained), _IN_EACH_HALF["test"])
        )
    drawn = _drawn(half, steps, split)
    questions = list(islice(drawn, _IN_EACH_HALF[split]))
    if split == "test" or keeps_twins:
        return questions
    held_out = set(map(_content, _half(half, steps, "test", keeps_twins)))
    return [
        question
        if _content(question) not in held_out
        else next(other for other in drawn if _content(other) not in held_out)
        for question in questions
    ]


def _drawn(half: str, steps: int, split: str) -> Iterator[Question]:
    """Distinct questions, in the split that a hash of their text gives."""
    seen = set[str]()
    for number in count():
        rng = random.Random(derive_seed("thinking", steps, number))
        start, chosen, result = _chain(rng, steps)
        form = _FORMS[number % len(_FORMS)]
        text = form(rng, start, chosen)
        if (rank(text) < _TEST_RANKS_END) == (split == "test") and text not in seen:
            seen.add(text)
            yield Question(text, str(result), half, template=half + form.__name__)


def _retold(half: str, steps: int) -> Iterator[Question]:
    seen = set[str]()
    for number, (name, telling) in enumerate(cycle(_UNSEEN_FORMS.items())):
        start, chosen, result = _chain(random.Random(derive_seed("unseen thinking", steps, number)), steps)
        opening, *events, question = telling.split("|")
        told = (events["+-*".index(sign)].format(amount) for sign, amount in chosen)
        if (text := " ".join([opening.format(start), *told, question])) not in seen:
            seen.add(text)
            yield Question(text, str(result), half, template=f"{half}_{name}")


def _content(question: Question) -> tuple[str, ...]:
    return *sorted(re.findall(r"\d+", question.text)), question.answer


def _chain(rng: random.Random, length: int) -> tuple[int, list[Step], int]:
    """Every value on the way is 2 or more, and none is large."""
    value = start = rng.randint(2, 20)
    steps = []
    for _ in range(length):
        options = [("+", rng.randint(2, 12))]
        options += [("-", rng.randint(2, min(value - 2, 12)))] if value > 3 else []
        options += [("*", rng.randint(2, 3))] if value < 50 else []
        steps.append(step := rng.choice(options))
        value = {"+": value + step[1], "-": value - step[1], "*": value * step[1]}[step[0]]
    return start, steps, value


def _expression(rng: random.Random, start: int, steps: Sequence[Step]) -> str:
    text = str(start)
    for place, (sign, number) in enumerate(steps):
        text = f"({text}) * {number}" if place and sign == "*" else f"{text} {sign} {number}"
    return f"What is {text}?"


def _orders(rng: random.Random, start: int, steps: Sequence[Step]) -> str:
    words = {"+": "Add", "-": "Subtract", "*": "Multiply by"}
    return " ".join([f"Start with {start}.", *(f"{words[s]} {n}." for s, n in steps), "What is the result?"])


def _story(rng: random.Random, start: int, steps: Sequence[Step]) -> str:
    name, things = rng.choice(_PEOPLE), rng.choice(_THINGS)
    events = {
        "+": "{} finds {} more.",
        "-": "{} gives away {}.",
        "*": "{}'s pile grows to {} times its size.",
    }
    told = " Then ".join(events[sign].format(name, number) for sign, number in steps)
    return f"{name} has {start} {things}. {told} How many {things} does {name} have now?"


_FORMS: Sequence[Callable[[random.Random, int, Sequence[Step]], str]] = (_expression, _orders, _story)
# The opening | adding | subtracting | multiplying | the question
_UNSEEN_FORMS = {
    "code": "Run this: n = {};|n += {};|n -= {};|n *= {};|print(n). Which number is printed?",
    "bus": "A bus has {} riders.|{} get on.|{} get off.|Their number goes up {}-fold.|Count the riders.",
    "tank": "A tank holds {} litres.|{} flow in.|{} leak out.|It fills to {} times that.|Give its litres.",
    "lift": "A lift is on floor {}.|It rises {}.|It sinks {}.|It goes to {} times that floor.|Where is it?",
    "game": "Your score is {}.|You win {}.|You forfeit {}.|A joker multiplies it by {}.|State your score.",
    "keys": "A calculator shows {}. Key in:|+ {} =|- {} =|x {} =|Which number does it show now?",
    "ledger": "Opening balance: {}.|Deposit: {}.|Withdrawal: {}.|Balance scaled by {}.|Closing balance?",
    "riddle": "I think of {}.|I raise it by {}.|I lower it by {}.|I take {} lots of that.|Where do I end up?",
}
