"""Levels 2 and 3: several steps in a row, each with a hidden rule. Level 3 adds an unmentioned one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from random import Random
from typing import Any

from spicegym.envs.colbench.backend.templates import (
    WORDS,
    Design,
    Inputs,
    Options,
    Secret,
    near_a_slot,
    numbers,
    texts,
)

_STATUSES = ("open", "closed", "paused", "late", "draft", "held")
_REGIONS = ("north", "south", "east", "west", "central", "coast")
_LONG_WORDS = ("a", "to", "of", "river", "stone", "garden", "yellow", "lantern", "harvest", "mountain")


@dataclass(frozen=True)
class Step:
    hint: str
    code: str
    secret: Secret


@dataclass(frozen=True)
class Pipeline:
    opening: str
    """The request's first sentence, with {} for a subject."""
    subjects: str
    name: str
    parameters: str
    first: str
    steps: Sequence[Step]
    last: Step
    special: Step
    inputs: Inputs


def step(hint: str, code: str, question: str, answer: str, cues: str, **slots: Options) -> Step:
    return Step(hint, code, Secret(question, answer, cues, slots))


def special(condition: str, answer: str, cues: str, options: Options) -> Step:
    code = f"if {condition}:\n    return $special"
    return step("", code, "Are there any special cases?", answer, f"special edge {cues}", special=options)


def _order(rng: Random, slots: Mapping[str, str]) -> tuple[Any, ...]:
    quantity = 0 if rng.random() < 0.08 else near_a_slot(rng, slots, 1, 20)
    return rng.randint(2, 40), quantity, rng.random() < 0.5, rng.choice(_REGIONS)


def _series(rng: Random, slots: Mapping[str, str]) -> tuple[Any, ...]:
    length = 0 if rng.random() < 0.08 else rng.randint(10, 20)
    return ([near_a_slot(rng, slots, 1, 99) for _ in range(length)],)


def _sentence(rng: Random, slots: Mapping[str, str]) -> tuple[Any, ...]:
    hidden = [code.strip('"') for slot, code in slots.items() if slot in ("banned", "old")]
    words = [*hidden, *rng.sample(WORDS, 6), *rng.sample(_LONG_WORDS, 7)]
    return ("" if rng.random() < 0.08 else " ".join(rng.sample(words, len(words))),)


def _table(rng: Random, slots: Mapping[str, str]) -> tuple[Any, ...]:
    rows = [
        {
            "status": rng.choice(_STATUSES),
            "region": rng.choice(_REGIONS),
            "age": near_a_slot(rng, slots, 1, 60),
            "points": near_a_slot(rng, slots, 1, 99),
        }
        for _ in range(0 if rng.random() < 0.08 else rng.randint(6, 12))
    ]
    return (rows,)


_PRICES = Pipeline(
    "Work out the cost of a {} order, starting from price times quantity.",
    "book coffee flower paint ticket timber",
    "{}_cost",
    "price, quantity, member, region",
    "cost = price * quantity",
    [
        step(
            "apply the bulk discount",
            "if quantity >= $bulk:\n    cost -= cost * $percent / 100",
            "What is the bulk discount?",
            "Take $percent percent off when the quantity is $bulk or more.",
            "bulk discount",
            bulk=numbers(4, 15),
            percent=numbers(5, 40, 5),
        ),
        step(
            "give members their rebate",
            "if member:\n    cost -= $rebate",
            "What is the rebate for members?",
            "Members get $rebate off, even if that takes the cost below zero.",
            "member rebate",
            rebate=numbers(2, 19),
        ),
        step(
            "add the regional surcharge",
            "if region == $region:\n    cost += $surcharge",
            "What is the regional surcharge?",
            "Add $surcharge when the region is $region.",
            "region surcharge",
            region=texts(_REGIONS),
            surcharge=numbers(2, 30),
        ),
        step(
            "add shipping",
            "cost += $shipping * quantity",
            "How much is shipping?",
            "Shipping is $shipping for each item.",
            "shipping ship delivery",
            shipping=numbers(1, 9),
        ),
        step(
            "add tax",
            "cost += cost * $tax / 100",
            "What is the tax?",
            "Tax is $tax percent of the cost so far.",
            "tax",
            tax=numbers(3, 25),
        ),
        step(
            "enforce the minimum charge",
            "cost = max(cost, $least)",
            "What is the minimum charge?",
            "A cost below $least goes up to $least.",
            "minimum least",
            least=numbers(30, 90),
        ),
    ],
    step(
        "add the handling fee",
        "return cost + $fee",
        "What is the handling fee?",
        "The handling fee is $fee for each order. Do not round.",
        "fee round",
        fee=numbers(2, 40),
    ),
    special("quantity == 0", "If the quantity is zero, the result is just $special.", "zero", numbers(-9, 0)),
    _order,
)

_SERIES = Pipeline(
    "Clean a list of {} readings.",
    "rain pulse noise wind traffic pressure",
    "clean_{}",
    "readings",
    "values = list(readings)",
    [
        step(
            "skip the warm-up",
            "values = values[$skip:]",
            "How long is the warm-up?",
            "The warm-up is the first $skip of the readings.",
            "warm warmup skip",
            skip=numbers(1, 5),
        ),
        step(
            "drop the outliers",
            "values = [v for v in values if v <= $high]",
            "What counts as an outlier?",
            "An outlier is any reading above $high.",
            "outlier",
            high=numbers(60, 95),
        ),
        step(
            "raise weak readings to the floor",
            "values = [max(v, $floor) for v in values]",
            "What is the floor?",
            "The floor is $floor.",
            "floor weak",
            floor=numbers(10, 40),
        ),
        step(
            "calibrate them",
            "values = [v $sign $offset for v in values]",
            "How do I calibrate them?",
            "To calibrate, move each reading $sign by $offset.",
            "calibrate offset",
            sign={"up": "+", "down": "-"},
            offset=numbers(2, 20),
        ),
        step(
            "convert the units",
            "values = [v * $factor for v in values]",
            "How do I convert the units?",
            "Multiply each reading by $factor.",
            "convert conversion unit",
            factor=numbers(2, 12),
        ),
        step(
            "sort them",
            "values.sort($order)",
            "Which order do I sort them in?",
            "Sort them in $order order.",
            "sort ascending descending",
            order={"ascending": "", "descending": "reverse=True"},
        ),
    ],
    step(
        "keep only a few",
        "return values[$part]",
        "How many do I keep?",
        "Keep the $part.",
        "many keep few",
        part={f"first {n}": f":{n}" for n in range(3, 9)} | {f"last {n}": f"-{n}:" for n in range(3, 9)},
    ),
    special(
        "not readings",
        "For an empty input, the result is a list of just $special.",
        "empty",
        {str(n): f"[{n}]" for n in range(-9, 1)},
    ),
    _series,
)

_LABELS = Pipeline(
    "Make a label from the words of a {}.",
    "headline caption recipe slogan title review",
    "{}_label",
    "text",
    "words = text.split()",
    [
        step(
            "remove the banned word",
            "words = [w for w in words if w != $banned]",
            "Which word is banned?",
            "The banned word is $banned.",
            "banned ban forbidden",
            banned=texts(WORDS),
        ),
        step(
            "swap one word for its alias",
            "words = [$new if w == $old else w for w in words]",
            "Which word has an alias?",
            "The word $old becomes $new.",
            "alias swap",
            old=texts(WORDS),
            new=texts(_LONG_WORDS[3:]),
        ),
        step(
            "drop short words",
            "words = [w for w in words if len(w) >= $short]",
            "What counts as a short word?",
            "A short word has fewer than $short letters.",
            "short",
            short=numbers(2, 5),
        ),
        step(
            "limit the number of words",
            "words = words[:$limit]",
            "What is the limit?",
            "Keep the first $limit words.",
            "limit many",
            limit=numbers(3, 8),
        ),
        step(
            "abbreviate each word",
            "words = [w[:$letters] for w in words]",
            "How do I abbreviate a word?",
            "Keep the first $letters letters of each word.",
            "abbreviate",
            letters=numbers(2, 6),
        ),
        step(
            "add the tag",
            "words.insert($end, $tag)",
            "What is the tag?",
            "The tag is $tag, and it goes in as the $end word.",
            "tag",
            tag=texts(WORDS),
            end={"first": "0", "last": "len(words)"},
        ),
    ],
    step(
        "join the words",
        "return $separator.join(words)$case",
        "How do I join the words?",
        "Join them with $separator, all in $case case.",
        "join separator delimiter upper lower uppercase lowercase",
        separator=texts("-_+/|:.&"),
        case={"lower": ".lower()", "upper": ".upper()"},
    ),
    special("not text", "For an empty text, the result is just $special.", "empty", texts(WORDS)),
    _sentence,
)

_RECORDS = Pipeline(
    'Score a list of {} records, which are dictionaries with "status", "region", "age" and "points".',
    "ticket claim account project loan parcel",
    "{}_score",
    "records",
    "rows = [dict(r) for r in records]",
    [
        step(
            "leave out one status",
            'rows = [r for r in rows if r["status"] != $status]',
            "Which status is left out?",
            "Leave out records whose status is $status.",
            "status",
            status=texts(_STATUSES),
        ),
        step(
            "leave out stale records",
            'rows = [r for r in rows if r["age"] <= $stale]',
            "When is a record stale?",
            "A record is stale when its age is above $stale.",
            "stale old",
            stale=numbers(35, 55),
        ),
        step(
            "cap each record's points",
            'for r in rows:\n    r["points"] = min(r["points"], $cap)',
            "What is the cap?",
            "The cap is $cap points for each record.",
            "cap maximum",
            cap=numbers(61, 95),
        ),
        step(
            "weight one region",
            'for r in rows:\n    if r["region"] == $region:\n        r["points"] *= $weight',
            "Which region is weighted?",
            "Multiply the points by $weight when the region is $region.",
            "region weight",
            region=texts(_REGIONS),
            weight=numbers(2, 6),
        ),
        step(
            "give fresh records a bonus",
            'for r in rows:\n    if r["age"] < $fresh:\n        r["points"] += $bonus',
            "What is the bonus?",
            "Records with an age under $fresh get $bonus more points.",
            "fresh bonus",
            fresh=numbers(10, 30),
            bonus=numbers(2, 25),
        ),
        step(
            "keep only the best few",
            'rows = sorted(rows, key=lambda r: r["points"])[-$best:]',
            "How many do I keep?",
            "Keep the $best with the most points.",
            "many keep few best",
            best=numbers(2, 6),
        ),
    ],
    step(
        "add the sum of the points to the base score",
        'return $base + sum(r["points"] for r in rows)',
        "What is the base score?",
        "The base score is $base.",
        "base",
        base=numbers(5, 99),
    ),
    special("not records", "For an empty input, the result is just $special.", "empty", numbers(-9, 0)),
    _table,
)


PIPELINES = (_PRICES, _SERIES, _LABELS, _RECORDS)


def designs_of(pipelines: Sequence[Pipeline], length: int, *, with_special_case: bool) -> Iterator[Design]:
    """Every design with `length` steps."""
    for pipeline in pipelines:
        guard = [pipeline.special] if with_special_case else []
        for chosen in combinations(pipeline.steps, length - 1):
            steps = [*chosen, pipeline.last]
            hints = ", ".join(each.hint for each in chosen)
            code = [*(each.code for each in guard), pipeline.first, *(each.code for each in steps)]
            for subject in pipeline.subjects.split():
                yield Design(
                    f"{pipeline.opening.format(subject)} In this order: {hints}, and {pipeline.last.hint}.",
                    pipeline.name.format(subject),
                    pipeline.parameters,
                    "\n".join(code).split("\n"),
                    [each.secret for each in (*steps, *guard)],
                    pipeline.inputs,
                )
