"""What generated tasks are made from: a request, code with slots, and the secrets that fill those slots."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from random import Random
from typing import Any

Options = Mapping[str, str]
"""The values that a slot may take: as the collaborator says each, and as code."""
Inputs = Callable[[Random, Mapping[str, str]], tuple[Any, ...]]
"""Draws one test's arguments, given the code in each slot."""

_WORD_LIST = """
    red blue green gold pink gray black white cat dog fox owl bear fish bird wolf lion frog sun moon star rain
    snow wind fire lake tree leaf rose rock sand hill milk rice cake corn salt bean ship road king book door
    bell ring lamp coin drum
"""
WORDS = _WORD_LIST.split()


@dataclass(frozen=True)
class Secret:
    """A requirement that the request leaves open. `$slot` stands for a value in `answer` and in the code."""

    question: str
    answer: str
    cues: str
    slots: Mapping[str, Options]


@dataclass(frozen=True)
class Design:
    request: str
    name: str
    parameters: str
    body: Sequence[str]
    secrets: Sequence[Secret]
    inputs: Inputs


def numbers(low: int, high: int, step: int = 1) -> Options:
    return {str(number): str(number) for number in range(low, high + 1, step)}


def texts(values: Sequence[str]) -> Options:
    return {f'"{text}"': f'"{text}"' for text in values}


def _a(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeio' else 'a'} {noun}"


def near_a_slot(rng: Random, slots: Mapping[str, str], low: int, high: int) -> int:
    """Often at a hidden number or beside it, where a wrong bound shows."""
    bounds = [int(code) for code in slots.values() if code.isdigit() and low <= int(code) <= high]
    if bounds and rng.random() < 0.4:
        return rng.choice(bounds) + rng.randint(-1, 1)
    return rng.randint(low, high)


# Level 1: one line of code, which needs one or two things that the request names but does not give.

_MONEY = "price bill cost total fare wage rent budget"
_MEASURES = "weight length width height volume area distance depth"
_READINGS = "score speed age level volume weight height count"
_GOODS = "eggs apples pens books cups nails seeds cards"
_NAMES = "name title word city code path note user"
_TEXTS = "text line note message story poem review letter"
_LISTS = "scores prices ages sizes times weights votes heights"
_FEES = "fee tax tip bonus surcharge postage deposit markup"
_RATES = "rate factor scale ratio multiplier"
_PACKS = "box bag crate tray pack basket"

_NUMBER = numbers(2, 99)
_FEW = numbers(2, 9)
_WORD = texts(WORDS)
_SIGN = texts("-+/|:;,.&#=~")


def _number(rng: Random, slots: Mapping[str, str]) -> tuple[int]:
    return (near_a_slot(rng, slots, 1, 120),)


def _many(rng: Random, slots: Mapping[str, str]) -> tuple[int]:
    return (rng.randint(1, 2000),)


def _word(rng: Random, slots: Mapping[str, str]) -> tuple[str]:
    return (rng.choice(WORDS),)


def _word_or_none(rng: Random, slots: Mapping[str, str]) -> tuple[str]:
    return (rng.choice(["", "", *rng.sample(WORDS, 3)]),)


def _words(rng: Random, slots: Mapping[str, str]) -> tuple[list[str]]:
    return (rng.sample(WORDS, rng.randint(2, 5)),)


def _text(rng: Random, slots: Mapping[str, str]) -> tuple[str]:
    words = [slots["x"].strip('"')] * rng.randint(1, 6) + rng.sample(WORDS, 4)
    return (" ".join(rng.sample(words, len(words))),)


def _list(rng: Random, slots: Mapping[str, str]) -> tuple[list[int]]:
    return (rng.sample(range(1, 100), rng.randint(11, 14)),)


def value(term: str, cues: str, options: Options = _NUMBER, slot: str = "x") -> Secret:
    return Secret(f"What is the {term}?", f"The {term} is ${slot}.", f"{term} {cues}", {slot: options})


def _pairs(subjects: str, terms: str) -> Iterator[tuple[str, str]]:
    return product(subjects.split(), terms.split())


def _starters() -> Iterator[Design]:
    def design(request: str, name: str, result: str, inputs: Inputs, *secrets: Secret) -> Design:
        return Design(request, name, x, [f"return {result}"], secrets, inputs)

    for x, term in _pairs(_MONEY, _FEES):
        yield design(f"Add the {term} to {_a(x)}.", "add", f"{x} + $x", _number, value(term, "add"))
    for x, term in _pairs(_MONEY, "discount rebate refund coupon penalty credit"):
        secret = value(term, "subtract deduct")
        yield design(f"Subtract the {term} from {_a(x)}.", "cut", f"{x} - $x", _number, secret)
    for x, term in _pairs(_MEASURES, _RATES):
        yield design(
            f"Multiply {_a(x)} by the {term}.", "times", f"{x} * $x", _number, value(term, "multiply")
        )
    for x, term in _pairs(_GOODS, _PACKS):
        secret = value(f"{term} size", "divide fit hold")
        yield design(f"Divide {x} by the {term} size, rounding down.", "fill", f"{x} // $x", _many, secret)
    for x, term in _pairs(_READINGS, "limit maximum ceiling quota"):
        yield design(f"Cap {_a(x)} at the {term}.", "cap", f"min({x}, $x)", _number, value(term, "cap max"))
    for x, term in _pairs(_READINGS, "minimum floor baseline"):
        request = f"Raise {_a(x)} to the {term} if it is lower."
        yield design(request, "lift", f"max({x}, $x)", _number, value(term, "raise min"))
    for x, term in _pairs(_READINGS, "cutoff threshold target record"):
        request = f"Check if {_a(x)} is above the {term}."
        yield design(request, "check", f"{x} > $x", _number, value(term, "above"))
    for x, term in _pairs(_NAMES, "prefix greeting header label"):
        secret = value(term, "prepend front", _WORD)
        yield design(f"Put the {term} before {_a(x)}.", "start", f"$x + {x}", _word, secret)
    for x, term in _pairs(_NAMES, "suffix ending footer tag"):
        yield design(
            f"Put the {term} after {_a(x)}.", "finish", f"{x} + $x", _word, value(term, "append", _WORD)
        )
    for x, term in _pairs(_NAMES, "default fallback placeholder backup"):
        request = f"Return {_a(x)}, or the {term} if it is empty."
        yield design(request, "pick", f"{x} or $x", _word_or_none, value(term, "empty", _WORD))
    for x, term in _pairs("words names parts items tags cities", "separator delimiter symbol sign"):
        yield design(
            f"Join {x} with the {term}.", "join", f"$x.join({x})", _words, value(term, "join", _SIGN)
        )
    for x, term in _pairs(_TEXTS, "keyword password topic brand"):
        secret = value(term, "count search", _WORD)
        yield design(f"Count the {term} in {_a(x)}.", "count", f"{x}.count($x)", _text, secret)
    for (x, rate), fee in product(_pairs(_MONEY, "rate factor"), _FEES.split()):
        request = f"Multiply {_a(x)} by the {rate}, then add the {fee}."
        secrets = value(rate, "multiply", _FEW), value(fee, "add", slot="y")
        yield design(request, "charge", f"{x} * $x + $y", _number, *secrets)
    for (x, old), new in product(_pairs(_TEXTS, "keyword password brand"), ("alias", "nickname")):
        secrets = value(old, "old", _WORD), value(new, "new", _WORD, "y")
        yield design(
            f"Replace the {old} in {_a(x)} with the {new}.", "swap", f"{x}.replace($x, $y)", _text, *secrets
        )
    way = Secret("Which direction?", "Go $y.", "direction way down", {"y": {"up": "+", "down": "-"}})
    for x, term in _pairs(_READINGS, "step offset margin gap"):
        yield design(
            f"Move {_a(x)} up or down by the {term}.", "move", f"{x} $y $x", _number, way, value(term, "")
        )
    orders = {"ascending": "", "descending": ", reverse=True"}
    order = Secret("Which order?", "The order is $y.", "order ascending descending direction", {"y": orders})
    few = Secret("How many do I keep?", "Keep $x.", "many keep few", {"x": _FEW})
    for x in f"{_LISTS} grades costs speeds lengths points marks rents wages".split():
        yield design(f"Sort {x} and keep the first few.", "top", f"sorted({x}$y)[:$x]", _list, order, few)


STARTERS = list(_starters())


# Levels 2 and 3: several steps in a row, each with a hidden rule. Level 3 adds an unmentioned one.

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
