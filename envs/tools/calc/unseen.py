"""The unseen split: other tools, and eight kinds of task with them at each level."""

import ast
import functools
import re
import string
from random import Random
from typing import Any

from spicegym.containers import ToolError
from spicegym.envs.tools.actions import Call, call
from spicegym.envs.tools.calc.tasks import made_up_word
from spicegym.envs.tools.matching import holds, tokens
from spicegym.envs.tools.tasks import ToolTask, answering
from spicegym.envs.tools.toolbox import State
from spicegym.envs.tools.world import Workspace, World, submit

_TASKS_OF_A_KIND = 40
_TOWNS = ("Ashby", "Belmar", "Colne", "Denholm", "Exley", "Foxton", "Garrow", "Hythe")
_DISHES = ("stew", "pie", "soup", "curry", "risotto", "chowder", "gratin", "paella")
_FOODS = ("onion", "butter", "carrot", "stock", "cream", "leek")


def discount(amount: float, percent: float) -> float:
    """What is left after a reduction."""
    return round(amount * (1 - percent / 100), 8)


def share(amount: float, people: int) -> float:
    """Each person's equal part."""
    return round(amount / people, 8)


def fahrenheit(celsius: float) -> float:
    """A temperature on the other scale."""
    return round(celsius * 1.8 + 32, 8)


def rotate(text: str, places: int) -> str:
    """Move letters from the front to the end."""
    return text[places:] + text[:places]


def atbash(text: str) -> str:
    """Swap a with z, b with y and so on."""
    return text.translate(str.maketrans(string.ascii_lowercase, string.ascii_lowercase[::-1]))


def interest(amount: float, percent: float, years: int) -> float:
    """The simple interest that an amount earns."""
    return round(amount * percent * years / 100, 8)


def add_up(numbers: list[float]) -> float:
    """The sum of a list."""
    return round(sum(numbers), 8)


def from_binary(bits: str) -> int:
    """The number that binary digits stand for."""
    if not re.fullmatch("[01]{1,64}", bits):
        raise ToolError("Give from 1 to 64 digits, each 0 or 1.")
    return int(bits, 2)


def spell(positions: list[int]) -> str:
    """The letters at these places in the alphabet, from 1."""
    return "".join(string.ascii_lowercase[(position - 1) % 26] for position in positions)


def get_couriers(tables: State, town: str) -> Any:
    """Those who deliver to a town, with their days and charge."""
    return _entry(tables["couriers"], town.title())


def get_recipe(tables: State, dish: str) -> Any:
    """The grams of each ingredient in a dish."""
    return _entry(tables["recipes"], dish.lower())


def get_weather(tables: State, town: str) -> Any:
    """A town's temperature in Celsius on each day of last week."""
    return _entry(tables["weather"], town.title())


def _entry(table: dict[str, Any], name: str) -> Any:
    if name not in table:
        raise ToolError(f"There is no entry for {name!r:.40}. Choose from: {', '.join(table)}.")
    return table[name]


_rng = Random("unseen tables")
_COURIERS = {
    town: [
        {"days": days, "charge": _rng.randrange(200, 400) - 30 * days} for days in _rng.sample(range(1, 7), 5)
    ]
    for town in _TOWNS
}
_RECIPES = {dish: {food: _rng.randrange(20, 600) for food in _FOODS} for dish in _DISHES}
_WEATHER = {town: _rng.sample(range(2, 38), 7) for town in _TOWNS}
_BASIC = (discount, share, fahrenheit, rotate, atbash)
_CHAINED = (*_BASIC, interest, add_up, from_binary, spell)
_TOOLS = {1: _BASIC, 2: _CHAINED, 3: (*_CHAINED, get_couriers, get_recipe, get_weather)}


@functools.cache
def world(level: int) -> World:
    tables = {"couriers": _COURIERS, "recipes": _RECIPES, "weather": _WEATHER}
    return World([*_TOOLS[level], submit], tables, copy_state=dict)


# Each kind's name and wording, and below them its calls. The last gives the answer.
_KINDS = {
    1: """
sale: Knock {p}% off {a}.
    discount({a}, {p})
bill: {people} friends owe {a} between them. How much each?
    share({a}, {people})
oven: Give {a} Celsius in Fahrenheit.
    fahrenheit({a})
rotation: Move the first {n} letters of {word!r} to its end.
    rotate({word!r}, {n})
atbash: Put {word!r} into the Atbash cipher.
    atbash({word!r})
shared_sale: Take {p}% off {a}, and divide the rest among {people}.
    share(discount({a}, {p}), {people})
two_sales: Reduce {a} by {p}%, and the outcome by {q}%.
    discount(discount({a}, {p}), {q})
rotated_atbash: Apply Atbash to {word!r}, and rotate that by {n}.
    rotate(atbash({word!r}), {n})
""",
    2: """
savings: Gifts of {a} and {b} are saved for {time} years at {p}% simple interest. How much do they earn?
    interest(add_up([{a}, {b}]), {p}, {time})
dinner: Courses cost {a}, {b} and {c}. With {p}% off the bill, how much does each of {people} guests pay?
    share(discount(add_up([{a}, {b}, {c}]), {p}), {people})
heirs: {people} heirs divide {a} equally. How much simple interest does one part earn in {time} years at {p}%?
    interest(share({a}, {people}), {p}, {time})
bond: {a} earns {p}% simple interest for {time} years. How much of that interest remains if {q}% is withheld?
    discount(interest({a}, {p}, {time}), {q})
sensor: A kiln's sensor shows its Celsius reading in binary, as {a:b}. How hot is that in Fahrenheit?
    fahrenheit(from_binary('{a:b}'))
mean_heat: Two ovens stand at {a} and {b} Celsius. Give their mean in Fahrenheit.
    fahrenheit(share(add_up([{a}, {b}]), 2))
password: Spell the alphabet's letters {places}, apply Atbash, and rotate by {n}. Which password results?
    rotate(atbash(spell({places})), {n})
prize: A prize is {a:b} in binary. The host keeps {p}%, and {people} share the rest. Give one part in decimal.
    share(discount(from_binary('{a:b}'), {p}), {people})
""",
    3: """
best_sale: One coat sells at {a} less {p}%, at {b} less {q}%, and at {c} less {r}%. How cheap can it be?
    min(discount({a}, {p}), discount({b}, {q}), discount({c}, {r}))
best_bond: Which is most, as simple interest over {time} years: {a} at {p}% or {b} at {q}%? Give the interest.
    max(interest({a}, {p}, {time}), interest({b}, {q}, {time}))
largest_binary: Give the greatest of the binary numbers {a:b}, {b:b} and {c:b} in decimal.
    max(from_binary('{a:b}'), from_binary('{b:b}'), from_binary('{c:b}'))
parcel: A parcel must reach {town} within {time} days. With {p}% off any courier, how little can you pay?
    get_couriers({town!r}), discount({charges[0]}, {p})
two_parcels: One parcel must reach {town} and one {other}, within {time} days. How little can both cost?
    get_couriers({town!r}), get_couriers({other!r}), add_up({charges})
shopping: How many grams of {food} go into one {dish} and one {side}?
    get_recipe({dish!r}), get_recipe({side!r}), add_up({grams})
portion: One {dish} feeds {people}. How many grams do all the ingredients of one portion weigh?
    get_recipe({dish!r}), share(add_up({recipe}), {people})
hottest: How hot was last week's hottest day in either {town} or {other}, in Fahrenheit?
    get_weather({town!r}), get_weather({other!r}), fahrenheit({hottest})
""",
}


def generate(level: int) -> list[ToolTask]:
    def result(step: Call) -> Any:
        return Workspace(world(level)).make(step)

    tasks = []
    for name, wording, calls in re.findall(r"(\w+): (.*)\n +(.*)", _KINDS[level]):
        for values in (_values(Random(f"{name}/{number}")) for number in range(_TASKS_OF_A_KIND)):
            *looks, last = _read(ast.parse(f"[{calls.format(**values)}]", mode="eval").body)
            if choose := {"min": min, "max": max}.get(last.name):
                looks, last = list(last.args), choose(map(result, last.args))
            instruction = wording.format(**values)
            if not holds(tokens(instruction), str(last if choose else result(last))):
                tasks.append(ToolTask(instruction, (*looks, answering(last)), template=name))
    return tasks


def _values(rng: Random) -> dict[str, Any]:
    word, time, food = made_up_word(rng), rng.randint(2, 5), rng.choice(_FOODS)
    towns, dishes = rng.sample(_TOWNS, 2), rng.sample(_DISHES, 2)
    drawn = *rng.sample(range(11, 1000), 3), *rng.sample(range(2, 41), 3), *towns, *dishes
    return dict(zip([*"abcpqr", "town", "other", "dish", "side"], drawn, strict=True)) | {
        "word": word,
        "time": time,
        "food": food,
        "n": rng.randint(2, 3),
        "people": rng.choice((2, 4, 5, 8)),
        "places": [string.ascii_lowercase.index(letter) + 1 for letter in word],
        "charges": [min(c["charge"] for c in _COURIERS[town] if c["days"] <= time) for town in towns],
        "grams": [_RECIPES[dish][food] for dish in dishes],
        "recipe": list(_RECIPES[dishes[0]].values()),
        "hottest": max(degrees for town in towns for degrees in _WEATHER[town]),
    }


def _read(node: ast.expr) -> Any:
    if isinstance(node, ast.Call):
        return call(ast.unparse(node.func), *map(_read, node.args))
    return list(map(_read, node.elts)) if isinstance(node, ast.List) else ast.literal_eval(node)
