"""Level 1: one step, small numbers and no LaTeX, for the smallest models."""

from spicegym.envs.principia.problem import Dice, Kind, Problem, cases_of, listed, set_of

_LETTERS = "xynmtkpw"


def _undo_addition(dice: Dice) -> Problem:
    x, a, b = dice.pick(_LETTERS), dice.positive(), dice.between(1, 12)
    return Problem(f"What is {x} if {x} + {b} = {a + b}?", f"{x} = {a}")


def _undo_subtraction(dice: Dice) -> Problem:
    x, a, b = dice.pick(_LETTERS), dice.positive(), dice.between(1, 12)
    return Problem(f"What is {x} if {x} - {b} = {a}?", f"{x} = {a + b}")


def _undo_multiplication(dice: Dice) -> Problem:
    x, a, b = dice.pick(_LETTERS), dice.between(2, 15), dice.between(2, 10)
    return Problem(f"What is {x} if {b}{x} = {a * b}?", f"{x} = {a}")


def _add_up(dice: Dice) -> Problem:
    x, a, b = dice.pick(_LETTERS), dice.positive(), dice.positive()
    return Problem(f"What is {x} if {x} = {a} + {b}?", f"{x} = {a + b}")


def _shift_inequality(dice: Dice) -> Problem:
    x, sign, a, b = dice.pick(_LETTERS), dice.pick("<>"), dice.positive(), dice.between(1, 12)
    return Problem(f"Solve the inequality {x} + {b} {sign} {a + b}.", f"{x} {sign} {a}")


def _bound_in_words(dice: Dice) -> Problem:
    signs = {"at least": r"\ge", "at most": r"\le", "above": ">", "below": "<"}
    x, words, bound = dice.pick(_LETTERS), dice.pick(list(signs)), dice.between(1, 99)
    return Problem(f"Write as an inequality: {x} is {words} {bound}.", f"{x} {signs[words]} {bound}")


def _interval_in_words(dice: Dice) -> Problem:
    kind, low = dice.pick(["closed", "open"]), dice.between(0, 60)
    high = low + dice.between(2, 30)
    answer = f"[{low}, {high}]" if kind == "closed" else f"({low}, {high})"
    return Problem(f"Write the {kind} interval from {low} to {high}.", answer)


def _run_of_integers(dice: Dice) -> Problem:
    low = dice.between(0, 200)
    high = low + dice.between(2, 5)
    return Problem(f"List the set of integers from {low} to {high}.", set_of(range(low, high + 1)))


def _small_union(dice: Dice) -> Problem:
    a, b, c = dice.increasing(3, low=1)
    return Problem(f"What is the union of {{{a}, {b}}} and {{{b}, {c}}}?", set_of([a, b, c]))


def _small_intersection(dice: Dice) -> Problem:
    a, b, c, d = dice.increasing(4, low=1)
    first, second = listed([a, b, c]), listed([b, c, d])
    return Problem(f"What is the intersection of {{{first}}} and {{{second}}}?", set_of([b, c]))


def _small_transpose(dice: Dice) -> Problem:
    a, b, c, d = (dice.between(0, 9) for _ in range(4))
    return Problem(f"What is the transpose of {[[a, b], [c, d]]}?", str([[a, c], [b, d]]))


def _without_bars(dice: Dice) -> Problem:
    x, a = dice.pick(_LETTERS), dice.between(1, 99)
    answer = cases_of((f"{x} - {a}", rf"{x} \ge {a}"), (f"{a} - {x}", f"{x} < {a}"))
    return Problem(f"Write |{x} - {a}| as a piecewise function.", answer)


LETTERED: list[Kind] = [
    *(_undo_addition, _undo_subtraction, _undo_multiplication, _add_up),
    *(_shift_inequality, _bound_in_words, _without_bars),
]
STARTERS: dict[str, list[Kind]] = {
    "equation": [_undo_addition, _undo_subtraction, _undo_multiplication, _add_up],
    "inequality": [_shift_inequality, _bound_in_words],
    "interval": [_interval_in_words],
    "set": [_run_of_integers, _small_union, _small_intersection],
    "matrix": [_small_transpose],
    "piecewise": [_without_bars],
}
