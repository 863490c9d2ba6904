"""Problems whose answer is an interval or a finite set."""

import math

from spicegym.envs.principia.problem import (
    Dice,
    Kind,
    Problem,
    listed,
    matrix_of,
    polynomial,
    set_of,
    tex,
    times,
    with_roots,
)


def _quadratic_inequality(dice: Dice) -> Problem:
    low, sign = dice.rational(), dice.pick(["<", r"\le", ">", r"\ge"])
    high = low + dice.positive()
    coefficients = [c * low.denominator**2 for c in with_roots([low, high])]
    opening, closing = "()" if sign in "<>" else "[]"
    inside = f"{opening}{tex(low)}, {tex(high)}{closing}"
    outside = rf"(-\infty, {tex(low)}{closing} \cup {opening}{tex(high)}, \infty)"
    return Problem(
        f"Solve ${polynomial(*coefficients)} {sign} 0$. Answer in interval notation.",
        inside if sign in ("<", r"\le") else outside,
        [("For which $x$ is the left side zero?", set_of([low, high]))],
    )


def _domain(dice: Dice) -> Problem:
    (low, high), a, b = dice.increasing(2), dice.between(1, dice.level), dice.between(1, dice.level)
    return Problem(
        rf"Find the real domain of $\sqrt{{{polynomial(a, -a * low)}}} + \ln({polynomial(-b, b * high)})$, "
        "in interval notation.",
        f"[{low}, {high})",
        [
            ("For which $x$ is the square root real?", rf"x \ge {low}"),
            ("For which $x$ is the logarithm real?", f"x < {high}"),
        ],
    )


def _range(dice: Dice) -> Problem:
    vertex, extreme = dice.rational(), dice.nonzero()
    low, high = math.floor(vertex) - dice.between(1, 4), math.ceil(vertex) + dice.between(1, 4)
    a = dice.between(1, dice.level - 1) * (2 * dice.between(0, 1) - 1)
    far = extreme + a * max(vertex - low, high - vertex) ** 2
    return Problem(
        f"Find the range of $f(x) = {polynomial(a, -2 * a * vertex, a * vertex**2 + extreme)}$ on "
        f"$[{low}, {high}]$, in interval notation.",
        f"[{listed([extreme, far] if a > 0 else [far, extreme])}]",
        [("At which $x$ is the vertex?", f"x = {tex(vertex)}"), ("What is $f$ there?", tex(extreme))],
    )


def _convergence(dice: Dice) -> Problem:
    ends = {"": "()", "n": "[)", "n^2": "[]"}
    centre, radius, weight = dice.rational(), dice.positive() + 1, dice.pick(list(ends))
    alternates = dice.level > 2 and dice.between(0, 1)
    opening, closing = list("(]" if alternates and weight == "n" else ends[weight])
    top = "(-1)^n " * alternates + f"({polynomial(1, -centre)})^n"
    bottom = rf"{weight} \cdot {radius}^n" if weight else f"{radius}^n"
    return Problem(
        rf"Find the interval of convergence of $\sum_{{n=1}}^\infty \frac{{{top}}}{{{bottom}}}$.",
        f"{opening}{tex(centre - radius)}, {tex(centre + radius)}{closing}",
        [("What is the radius of convergence?", tex(radius))],
    )


def _roots(dice: Dice) -> Problem:
    roots = dice.increasing(dice.level)
    return Problem(
        f"Find the set of all solutions of ${polynomial(*with_roots(roots))} = 0$.",
        set_of(roots),
        [("What is the sum of the solutions?", tex(sum(roots))), ("What is the largest?", tex(roots[-1]))],
    )


def _eigenvalues(dice: Dice) -> Problem:
    (p, q), s, t = dice.increasing(2), dice.between(1, dice.level), -dice.between(2, dice.level)
    basis, inverse = [[1, s], [t, 1 + s * t]], [[1 + s * t, -s], [-t, 1]]
    return Problem(
        f"Find the set of eigenvalues of ${matrix_of(times(times(basis, [[p, 0], [0, q]]), inverse))}$.",
        set_of([p, q]),
        [("What is the trace?", tex(p + q)), ("What is the determinant?", tex(p * q))],
    )


def _common_divisors(dice: Dice) -> Problem:
    factor = dice.between(4, 5 * dice.reach)
    a, b = (factor * multiple for multiple in dice.increasing(2, low=2))
    greatest = math.gcd(a, b)
    return Problem(
        f"Find the set of positive common divisors of ${a}$ and ${b}$.",
        set_of(d for d in range(1, greatest + 1) if greatest % d == 0),
        [("What is the greatest of them?", tex(greatest))],
    )


def _congruence(dice: Dice) -> Problem:
    count, period = dice.between(2, dice.level + 1), dice.positive() + 2
    modulus, factor = count * period, count * dice.between(1, period - 1)
    target = factor * dice.between(1, modulus) % modulus
    solutions = [x for x in range(modulus) if (factor * x - target) % modulus == 0]
    return Problem(
        rf"Find the set of integers $x$ with $0 \le x < {modulus}$ and "
        rf"${factor}x \equiv {target} \pmod{{{modulus}}}$.",
        set_of(solutions),
        [("How many are there?", tex(len(solutions))), ("What is the smallest?", tex(solutions[0]))],
    )


INTERVALS: list[Kind] = [_quadratic_inequality, _domain, _range, _convergence]
SETS: list[Kind] = [_roots, _eigenvalues, _common_divisors, _congruence]
