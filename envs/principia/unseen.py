"""The problems of the unseen split: two kinds for each type of answer, at level 1 and above it."""

import math
from fractions import Fraction

from spicegym.envs.principia.problem import (
    Dice,
    Kind,
    Problem,
    cases_of,
    combination,
    listed,
    matrix_of,
    polynomial,
    set_of,
    tex,
)

_LETTERS = "cdhqrsuv"


def _undo_division(dice: Dice) -> Problem:
    x, a, b = dice.pick(_LETTERS), dice.between(2, 15), dice.between(2, 10)
    return Problem(f"Find {x}, given that {x} / {b} = {a}.", f"{x} = {a * b}")


def _taken_away(dice: Dice) -> Problem:
    x, a, b = dice.pick(_LETTERS), dice.positive(), dice.between(1, 12)
    return Problem(f"Suppose that {a + b} - {x} = {b}. Find {x}.", f"{x} = {a}")


def _scale_inequality(dice: Dice) -> Problem:
    x, sign, a, b = dice.pick(_LETTERS), dice.pick("<>"), dice.between(2, 15), dice.between(2, 10)
    return Problem(f"For which {x} is {b}{x} {sign} {a * b}?", f"{x} {sign} {a}")


def _margin_in_words(dice: Dice) -> Problem:
    x, a, b = dice.pick(_LETTERS), dice.positive(), dice.between(1, 12)
    return Problem(f"{x} exceeds {a} by more than {b}. Solve that for {x}.", f"{x} > {a + b}")


def _half_open(dice: Dice) -> Problem:
    low, length = dice.between(0, 60), dice.between(2, 30)
    question = f"An interval of length {length} starts at {low}, and includes only its left end. Give it."
    return Problem(question, f"[{low}, {low + length})")


def _around(dice: Dice) -> Problem:
    centre, radius = dice.between(10, 60), dice.between(1, 9)
    question = f"Which interval holds the numbers that are at most {radius} away from {centre}?"
    return Problem(question, f"[{centre - radius}, {centre + radius}]")


def _small_difference(dice: Dice) -> Problem:
    values = dice.increasing(3, low=1)
    gone = values[dice.between(0, 2)]
    return Problem(f"Take {gone} out of {{{listed(values)}}}. Which set is left?", set_of({*values} - {gone}))


def _multiples(dice: Dice) -> Problem:
    step, count = dice.between(2, 25), dice.between(2, 5)
    question = f"Give the first {count} positive multiples of {step}, as a set."
    return Problem(question, set_of(step * n for n in range(1, count + 1)))


def _small_multiple(dice: Dice) -> Problem:
    rows, factor = [[dice.between(0, 9), dice.between(1, 9)] for _ in range(2)], dice.between(2, 3)
    return Problem(
        f"Multiply the matrix {rows} by {factor}.", str([[factor * n for n in row] for row in rows])
    )


def _swapped_columns(dice: Dice) -> Problem:
    a, b, c, d = (dice.between(0, 9) for _ in range(4))
    return Problem(f"Swap the two columns of the matrix {[[a, b], [c, d]]}.", str([[b, a], [d, c]]))


def _jump(dice: Dice) -> Problem:
    x, at, (low, high) = dice.pick(_LETTERS), dice.between(1, 99), dice.increasing(2, low=0)
    question = f"A function of {x} is {low} below {at}, and {high} from there on. Give it by cases."
    return Problem(question, cases_of((str(low), f"{x} < {at}"), (str(high), rf"{x} \ge {at}")))


def _partly_doubled(dice: Dice) -> Problem:
    x, at = dice.pick(_LETTERS), dice.between(1, 99)
    question = f"A function doubles any {x} over {at}, and leaves any other {x} as it is. Give it by cases."
    return Problem(question, cases_of((f"2{x}", f"{x} > {at}"), (x, rf"{x} \le {at}")))


# Levels 2 to 4.


def _bisector(dice: Dice) -> Problem:
    x, y, dx, dy = dice.rational(), dice.nonzero(), dice.nonzero(), dice.nonzero()
    return Problem(
        f"Which equation describes the points that are as far from $({listed([x - dx, y - dy])})$ as from "
        f"$({listed([x + dx, y + dy])})$? Simplify it.",
        f"{combination((dx, 'x'), (dy, 'y'))} = {tex(dx * x + dy * y)}",
        [("Which point is halfway between the two?", f"({listed([x, y])})")],
    )


def _parabola(dice: Dice) -> Problem:
    a, x, y, step = dice.rational(), dice.nonzero(), dice.nonzero(), dice.between(1, dice.level)
    return Problem(
        f"A parabola with a vertical axis turns at $({x}, {y})$ and meets "
        f"$({listed([x + step, y + a * step**2])})$. Give its equation.",
        f"y = {polynomial(a, -2 * a * x, a * x * x + y)}",
        [("What is the coefficient of $x^2$?", tex(a))],
    )


def _sandwich(dice: Dice) -> Problem:
    low, slope, constant = dice.rational(), dice.nonzero(), dice.nonzero()
    high = low + dice.positive()
    least, most = sorted(slope * end + constant for end in (low, high))
    left, right = ("<", r"\le") if slope > 0 else (r"\le", "<")
    return Problem(
        rf"Isolate $x$ in ${tex(least)} < {polynomial(slope, constant)} \le {tex(most)}$.",
        f"{tex(low)} {left} x {right} {tex(high)}",
        [(f"For which $x$ is the middle part ${tex(slope * low + constant)}$?", f"x = {tex(low)}")],
    )


def _rising(dice: Dice) -> Problem:
    a, turn, constant = dice.nonzero(), dice.rational(), dice.nonzero()
    return Problem(
        f"Where does ${polynomial(a, -2 * a * turn, constant)}$ have a positive slope? Give an inequality.",
        f"x {'>' if a > 0 else '<'} {tex(turn)}",
        [("What is its derivative?", polynomial(2 * a, -2 * a * turn))],
    )


def _image(dice: Dice) -> Problem:
    us, vs, a, b = dice.increasing(2), dice.increasing(2), dice.rational(), -dice.between(1, dice.level)
    values = [a * u + b * v for u in us for v in vs]
    return Problem(
        f"$u$ lies in $[{listed(us)}]$ and $v$ in $({listed(vs)})$. Which interval do the values of "
        f"${combination((a, 'u'), (b, 'v'))}$ fill?",
        f"({listed([min(values), max(values)])})",
        [("What is their least upper bound?", tex(max(values)))],
    )


def _wave(dice: Dice) -> Problem:
    height, middle, name = dice.rational(), dice.nonzero(), dice.pick(["sin", "cos"])
    wave = combination((height, rf"\{name}^2({dice.between(2, 9)}x)"), (middle, ""))
    ends = sorted([Fraction(middle), middle + height])
    return Problem(
        f"As $x$ runs over the reals, which interval does ${wave}$ sweep out?",
        f"[{listed(ends)}]",
        [("What is its greatest value?", tex(ends[1]))],
    )


def _prime_factors(dice: Dice) -> Problem:
    primes = [2, 3, 5, 7, 11, 13, 17, 19, 23][: 2 * dice.level + 1]
    factors = [primes[dice.between(0, len(primes) - 1)] for _ in range(dice.level + 2)]
    question = f"Which primes divide ${math.prod(factors)}$? Give them as a set."
    return Problem(question, set_of(factors), [("What is the largest?", tex(max(factors)))])


def _remainders(dice: Dice) -> Problem:
    modulus, factor, constant = dice.between(5, 4 * dice.level + 2), dice.positive(), dice.positive()
    found = {(factor * n * n + constant) % modulus for n in range(modulus)}
    return Problem(
        f"Which remainders can ${polynomial(factor, 0, constant, of='n')}$ leave on division by ${modulus}$, "
        "for a natural number $n$? Give them as a set.",
        set_of(found),
        [("How many are there?", tex(len(found)))],
    )


def _jacobian(dice: Dice) -> Problem:
    a, b, c, d = (dice.nonzero() for _ in range(4))
    first, second = combination((a, f"u^{dice.level + 1}"), (b, "v")), combination((c, "uv"), (d, "v^2"))
    corner = combination((a * (dice.level + 1), f"u^{dice.level}"))
    return Problem(
        f"Give the Jacobian of the map from $(u, v)$ to $({first}, {second})$, with a row for each output.",
        matrix_of([[corner, b], [combination((c, "v")), combination((c, "u"), (2 * d, "v"))]]),
        [("What is its top left entry?", corner)],
    )


def _matrix_equation(dice: Dice) -> Problem:
    size, factor = max(2, dice.level - 1), dice.between(2, dice.level + 1)
    wanted, added = dice.matrix(size, dice.level), dice.matrix(size, dice.level)
    total = [[factor * x + b for x, b in zip(*rows, strict=True)] for rows in zip(wanted, added, strict=True)]
    question = f"Which matrix $X$ satisfies ${factor}X + {matrix_of(added)} = {matrix_of(total)}$?"
    return Problem(question, matrix_of(wanted), [("What is its top left entry?", tex(wanted[0][0]))])


def _shifted(dice: Dice) -> Problem:
    (a, b), joint, shift, constant = dice.increasing(2), dice.rational(), dice.nonzero(), dice.nonzero()
    given = cases_of(
        (polynomial(a, constant), f"x < {tex(joint)}"), (polynomial(b, 0), rf"x \ge {tex(joint)}")
    )
    left, right, moved = polynomial(a, a * shift + constant), polynomial(b, b * shift), tex(joint - shift)
    return Problem(
        f"Let $g(x) = {given}$. Give $g({polynomial(1, shift)})$ by cases, in terms of $x$.",
        cases_of((left, f"x < {moved}"), (right, rf"x \ge {moved}")),
        [("At which $x$ does its formula change?", f"x = {moved}")],
    )


def _bent_line(dice: Dice) -> Problem:
    slopes, x, y = dice.increasing(2), dice.rational(), dice.nonzero()
    left, right = (polynomial(slope, y - slope * x) for slope in slopes)
    return Problem(
        f"A graph has slope ${slopes[0]}$ up to its corner at $({listed([x, y])})$, and slope ${slopes[1]}$ "
        "beyond it. Give its function of $x$ by cases.",
        cases_of((left, f"x < {tex(x)}"), (right, rf"x \ge {tex(x)}")),
        [("What is its formula beyond the corner?", right)],
    )


STARTERS: dict[str, list[Kind]] = {
    "equation": [_undo_division, _taken_away],
    "inequality": [_scale_inequality, _margin_in_words],
    "interval": [_half_open, _around],
    "set": [_small_difference, _multiples],
    "matrix": [_small_multiple, _swapped_columns],
    "piecewise": [_jump, _partly_doubled],
}
KINDS: dict[str, list[Kind]] = {
    "equation": [_bisector, _parabola],
    "inequality": [_sandwich, _rising],
    "interval": [_image, _wave],
    "set": [_prime_factors, _remainders],
    "matrix": [_jacobian, _matrix_equation],
    "piecewise": [_shifted, _bent_line],
}
