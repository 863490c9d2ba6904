"""Generated calculation tasks. Each kind returns an instruction and its reference calls."""

import functools
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from spicegym.envs.tools.actions import Call, call
from spicegym.envs.tools.calc import tools
from spicegym.envs.tools.matching import holds, tokens
from spicegym.envs.tools.tasks import ToolTask, answering

Drawn = tuple[str, Sequence[Call]]
"""An instruction and its calls. The last call's result is the answer, unless that call submits one."""

_TASKS_DRAWN = 2000
_CITIES = ("Avonlea", "Brightwater", "Corvale", "Dunmere", "Eastmarch", "Farhaven", "Glenport", "Highfold")
_DAYS = ("Monday", "Wednesday", "Friday")
_FEATURES = ("wifi", "pool", "gym", "breakfast")
_GOODS = ("tea", "steel", "rice", "wool", "glass", "paper", "salt", "timber")


@functools.cache
def tables() -> dict[str, Any]:
    """Flights and hotels between made-up cities. Each city has a hotel with every feature."""
    rng = Random("travel")
    flights = {
        origin: {
            destination: [{"day": day, "price": rng.randrange(80, 900)} for day in _DAYS for _ in range(2)]
            for destination in _CITIES
            if destination != origin
        }
        for origin in _CITIES
    }
    hotels = {
        city: [
            {"features": sorted(rng.sample(_FEATURES, count)), "nightly": rng.randrange(40, 90) + 25 * count}
            for count in (2, 4, 1, 3, 2)
        ]
        for city in _CITIES
    }
    return {"flights": flights, "hotels": hotels}


def _price(rng: Random) -> int:
    return rng.randrange(11, 1000)


def _rate(rng: Random) -> float:
    return rng.choice([tenths for tenths in range(2, 50) if tenths % 10]) / 10


def made_up_word(rng: Random) -> str:
    return "".join(rng.choice("bdfgklmnprtvz") + rng.choice("aeiou") for _ in range(rng.randint(2, 3)))


def _dna(rng: Random) -> str:
    return "".join(rng.choices("ACGT", k=3 * rng.randint(4, 8)))


def _exchange(rng: Random) -> Drawn:
    price, rate = _price(rng), _rate(rng)
    wordings = (
        f"Convert {price} at a rate of {rate}.",
        f"The exchange rate is {rate}. What is {price} worth?",
    )
    return rng.choice(wordings), [call("convert", price, rate)]


def _duty(rng: Random) -> Drawn:
    price, percent = _price(rng), rng.randint(2, 40)
    wordings = (f"What is the tariff on {price} at {percent}%?", f"Find the {percent}% duty on {price}.")
    return rng.choice(wordings), [call("tariff", price, percent)]


def _fee(rng: Random) -> Drawn:
    price, fee = _price(rng), rng.randint(2, 99)
    wordings = (f"Add a fee of {fee} to {price}.", f"Goods cost {price} and shipping {fee}. What is due?")
    return rng.choice(wordings), [call("total", price, fee)]


def _backwards(rng: Random) -> Drawn:
    word = made_up_word(rng)
    return rng.choice((f"Reverse '{word}'.", f"Spell '{word}' backwards.")), [call("reverse", word)]


def _cipher(rng: Random) -> Drawn:
    word, shift = made_up_word(rng), rng.randint(2, 9)
    wordings = (f"Decode '{word}' with shift {shift}.", f"A shift of {shift} gave '{word}'. What was it?")
    return rng.choice(wordings), [call("decode", word, shift)]


def _exchange_with_fee(rng: Random) -> Drawn:
    price, rate, fee = _price(rng), _rate(rng), rng.randint(2, 99)
    instruction = f"Convert {price} at a rate of {rate}, then add a fee of {fee}."
    return instruction, [call("total", call("convert", price, rate), fee)]


def _cipher_backwards(rng: Random) -> Drawn:
    word, shift = made_up_word(rng), rng.randint(2, 9)
    instruction = f"Decode '{word}' with shift {shift}, then reverse it."
    return instruction, [call("reverse", call("decode", word, shift))]


def _landed(price: int, rate: float, percent: int) -> Call:
    converted = call("convert", price, rate)
    return call("total", converted, call("tariff", converted, percent))


def _import(rng: Random) -> Drawn:
    price, rate, percent = _price(rng), _rate(rng), rng.randint(2, 40)
    return (
        f"A load of {rng.choice(_GOODS)} costs {price} abroad. The exchange rate is {rate}, and the "
        f"tariff is {percent}% of the converted price. What does it cost here, with the tariff?"
    ), [_landed(price, rate, percent)]


def _bulk_duty(rng: Random) -> Drawn:
    count, price, rate, percent = rng.randint(3, 60), _price(rng), _rate(rng), rng.randint(2, 40)
    return (
        f"You import {count} crates of {rng.choice(_GOODS)} at {price} each. The exchange rate is {rate}. "
        f"What is the {percent}% tariff on the whole order, in your own currency?"
    ), [call("tariff", call("convert", call("calculate", f"{count} * {price}"), rate), percent)]


def _message(rng: Random) -> Drawn:
    text, shift = f"{made_up_word(rng)} {made_up_word(rng)}", rng.randint(2, 25)
    digits = tools.decode(text[::-1], -shift).encode().hex()
    return (
        f"A message was reversed, Caesar-shifted by {shift} and written in hexadecimal, giving '{digits}'. "
        "What was it?"
    ), [call("reverse", call("decode", call("from_hex", digits), shift))]


def _protein(rng: Random) -> Drawn:
    strand = _dna(rng)
    coding = call("reverse_complement", strand)
    if rng.random() < 0.5:
        return f"What is the mRNA of the strand opposite to '{strand}'?", [call("transcribe", coding)]
    coding_strand = f"ATG{strand}"
    instruction = f"Which protein does the coding strand '{coding_strand}' give, in one-letter codes?"
    return instruction, [call("translate", call("transcribe", coding_strand))]


def _cheapest_source(rng: Random) -> Drawn:
    offers = [(_price(rng), _rate(rng), rng.randint(2, 40)) for _ in range(3)]
    listed = "; ".join(f"{price} at a rate of {rate} with a {duty}% tariff" for price, rate, duty in offers)
    costs = [_landed(*offer) for offer in offers]
    return (
        f"Three countries offer {rng.choice(_GOODS)}: {listed}. Each tariff is on the converted price. "
        "What is the lowest cost, with its tariff?"
    ), [*costs, answering(min(map(_result, costs)))]


def _trip(rng: Random) -> Drawn:
    origin, city = rng.sample(_CITIES, 2)
    day, feature, nights = rng.choice(_DAYS), rng.choice(_FEATURES), rng.randint(2, 14)
    flight = min(f["price"] for f in tables()["flights"][origin][city] if f["day"] == day)
    nightly = min(hotel["nightly"] for hotel in tables()["hotels"][city] if feature in hotel["features"])
    return (
        f"You fly from {origin} to {city} on a {day}, and stay {nights} nights in a hotel that offers "
        f"{feature}. What is the least that this can cost?"
    ), [
        call("find_flights", origin, city),
        call("find_hotels", city),
        call("budget", flight, nightly, nights),
    ]


def _longest_message(rng: Random) -> Drawn:
    texts = [" ".join(made_up_word(rng) for _ in range(rng.randint(2, 5))) for _ in range(3)]
    coded = [text.encode().hex() for text in texts]
    return (
        f"These messages are in hexadecimal: {', '.join(map(repr, coded))}. "
        "How many characters does the longest have, once decoded?"
    ), [*(call("length", call("from_hex", digits)) for digits in coded), answering(max(map(len, texts)))]


def _strong_pairs(rng: Random) -> Drawn:
    strands = [_dna(rng), _dna(rng)]
    count = sum(base in "GC" for base in "".join(strands))
    instruction = f"How many bases are G or C in '{strands[0]}' and '{strands[1]}' together?"
    return instruction, [*(call("count_bases", strand) for strand in strands), answering(count)]


KINDS: dict[int, Sequence[Callable[[Random], Drawn]]] = {
    1: (_exchange, _duty, _fee, _backwards, _cipher, _exchange_with_fee, _cipher_backwards),
    2: (_import, _bulk_duty, _message, _protein),
    3: (_cheapest_source, _trip, _longest_message, _strong_pairs),
}


def generate(level: int) -> list[ToolTask]:
    tasks = []
    for number in range(_TASKS_DRAWN):
        kind = KINDS[level][number % len(KINDS[level])]
        instruction, (*looks, last) = kind(Random(f"{level}/{number}"))
        last = last if last.name == "submit" else answering(last)
        if not holds(tokens(instruction), str(_result(last.args[0]))):
            template, gist = kind.__name__.strip("_"), _gist(looks, last.args[0])
            tasks.append(ToolTask(instruction, (*looks, last), template=template, gist=gist))
    return tasks


def _gist(looks: Sequence[Call], answer: Any) -> str:
    """The tools and values that give the answer, in any order. A trip's cities are only names."""

    def parts(value: Any) -> list[str]:
        if isinstance(value, Call):
            return [value.name, *(part for argument in value.args for part in parts(argument))]
        return [repr(value)]

    return " ".join(
        sorted(p for each in ([answer] if isinstance(answer, Call) else looks) for p in parts(each))
    )


def _result(value: Any) -> Any:
    return getattr(tools, value.name)(*map(_result, value.args)) if isinstance(value, Call) else value
