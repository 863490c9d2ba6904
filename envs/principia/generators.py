"""The generated problems, by the type of their answer. Most are built backwards from that answer."""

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
    times,
    with_roots,
)

_LETTERS = "xynmtkpw"
_FLIPPED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le"}


# Level 1: one step, small numbers and no LaTeX, for the smallest models.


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


# Levels 2 to 4: equations and inequalities.


def _line(dice: Dice) -> Problem:
    slope, intercept, xs = dice.rational(), dice.nonzero(), dice.increasing(2)
    first, second = (listed([x, slope * x + intercept]) for x in xs)
    return Problem(
        f"Find the equation of the line through $({first})$ and $({second})$.",
        f"y = {polynomial(slope, intercept)}",
        [("What is its slope?", tex(slope)), ("At what height does it cross the $y$-axis?", tex(intercept))],
    )


def _circle(dice: Dice) -> Problem:
    x, y, dx, dy = dice.rational(), dice.nonzero(), dice.nonzero(), dice.nonzero()
    square = dx * dx + dy * dy
    ask = "Find the equation of the circle that has $({})$ and $({})$ as the ends of a diameter.".format
    first, second = listed([x - dx, y - dy]), listed([x + dx, y + dy])
    return Problem(
        ask(first, second),
        f"({polynomial(1, -x)})^2 + ({polynomial(1, -y, of='y')})^2 = {square}",
        [("What is its centre?", f"({listed([x, y])})"), ("What is the square of its radius?", tex(square))],
        mirrored=ask(second, first),
    )


def _characteristic_equation(dice: Dice) -> Problem:
    a, b, c, d = dice.rational(), dice.nonzero(), dice.nonzero(), dice.nonzero()
    trace, determinant = a + d, a * d - b * c
    return Problem(
        rf"Find the characteristic equation of ${matrix_of([[a, b], [c, d]])}$, in the variable $\lambda$.",
        polynomial(1, -trace, determinant, of=r"\lambda") + " = 0",
        [("What is the trace?", tex(trace)), ("What is the determinant?", tex(determinant))],
    )


def _tangent(dice: Dice) -> Problem:
    coefficients = [dice.nonzero() for _ in range(dice.level + 1)]
    x = dice.between(-3, 3)
    powers = list(enumerate(reversed(coefficients)))
    height = sum(c * x**n for n, c in powers)
    slope = sum(n * c * x ** (n - 1) for n, c in powers[1:])
    return Problem(
        f"Find the equation of the tangent to $y = {polynomial(*coefficients)}$ at $x = {x}$.",
        f"y = {polynomial(slope, height - slope * x)}",
        [("What is $y$ at that point?", tex(height)), ("What is the slope there?", tex(slope))],
    )


def _linear_inequality(dice: Dice) -> Problem:
    bound, sign, constant = dice.rational(), dice.pick(list(_FLIPPED)), dice.nonzero()
    net, right = dice.nonzero() * bound.denominator, dice.nonzero()
    first, second = polynomial(net + right, constant), polynomial(right, constant + net * bound)
    return Problem(
        f"Solve ${first} {sign} {second}$ for $x$.",
        f"x {sign if net > 0 else _FLIPPED[sign]} {tex(bound)}",
        [("For which $x$ are the two sides equal?", f"x = {tex(bound)}")],
        mirrored=f"Solve ${second} {_FLIPPED[sign]} {first}$ for $x$.",
    )


def _absolute_inequality(dice: Dice) -> Problem:
    centre, radius, sign = dice.rational(), dice.positive(), dice.pick(list(_FLIPPED))
    scale = centre.denominator * dice.between(1, dice.level)
    low, high = tex(centre - radius), tex(centre + radius)
    inside = sign in ("<", r"\le")
    return Problem(
        f"Solve $|{polynomial(scale, -scale * centre)}| {sign} {scale * radius}$ for $x$.",
        f"{low} {sign} x {sign} {high}"
        if inside
        else rf"x {_FLIPPED[sign]} {low} \text{{ or }} x {sign} {high}",
        [("For which $x$ are the two sides equal?", rf"\{{{low}, {high}\}}")],
    )


def _discriminant(dice: Dice) -> Problem:
    signs = {"two distinct real roots": "<", "a real root": r"\le", "no real root": ">"}
    a, b, c = dice.between(1, dice.level**2 - 3), dice.nonzero(), dice.nonzero()
    wanted = dice.pick(list(signs))
    return Problem(
        f"For which real $k$ does ${polynomial(a, b, c)} + k = 0$ have {wanted}? Answer with an inequality.",
        f"k {signs[wanted]} {tex(Fraction(b * b, 4 * a) - c)}",
        [("What is the discriminant, in terms of $k$?", polynomial(-4 * a, b * b - 4 * a * c, of="k"))],
    )


def _half_plane(dice: Dice) -> Problem:
    p, q, edge = dice.nonzero(), dice.nonzero(), dice.pick(["closed", "open"])
    sign = r"\le" if edge == "closed" else "<"
    left = combination((q, "x"), (p, "y"))
    return Problem(
        f"A line passes through $({p}, 0)$ and $(0, {q})$. Which inequality in $x$ and $y$ describes the "
        f"{edge} half-plane that it bounds and that contains the origin?",
        f"{left} {sign if p * q > 0 else _FLIPPED[sign]} {p * q}",
        [("What is the equation of the line?", f"{left} = {p * q}")],
    )


# Intervals and finite sets.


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
    top = ("(-1)^n " if alternates else "") + f"({polynomial(1, -centre)})^n"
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


# Matrices.


def _product(dice: Dice) -> Problem:
    size, inner = max(2, dice.level - 1), dice.level
    left, right = dice.matrix(size, inner), dice.matrix(inner, size)
    product = times(left, right)
    return Problem(
        f"Compute the matrix product ${matrix_of(left)} {matrix_of(right)}$.",
        matrix_of(product),
        [("What is the entry in its first row and first column?", tex(product[0][0]))],
    )


def _inverse(dice: Dice) -> Problem:
    a = b = c = d = 0
    while a * d == b * c or (dice.level == 2 and abs(a * d - b * c) > 3):
        a, b, c, d = (dice.nonzero() for _ in range(4))
    determinant = a * d - b * c
    return Problem(
        f"Find the inverse of ${matrix_of([[a, b], [c, d]])}$.",
        matrix_of([[Fraction(entry, determinant) for entry in row] for row in ([d, -b], [-c, a])]),
        [("What is the determinant of the given matrix?", tex(determinant))],
    )


def _hessian(dice: Dice) -> Problem:
    a, b, c, d = (dice.nonzero() for _ in range(4))
    mixed = dice.nonzero() if dice.level > 2 else 0
    function = combination((a, "x^3"), (mixed, "x^2y"), (b, "xy"), (c, "y^2"), (d, "x"))
    across = combination((2 * mixed, "x"), (b, ""))
    return Problem(
        f"Find the Hessian matrix of $f(x, y) = {function}$.",
        matrix_of([[combination((6 * a, "x"), (2 * mixed, "y")), across], [across, 2 * c]]),
        [
            (
                "What is the partial derivative by $x$?",
                combination((3 * a, "x^2"), (2 * mixed, "xy"), (b, "y"), (d, "")),
            ),
            ("What is the partial derivative by $y$?", combination((mixed, "x^2"), (b, "x"), (2 * c, "y"))),
        ],
    )


def _linear_map(dice: Dice) -> Problem:
    matrix = dice.matrix(2 if dice.level < 4 else 3, 2)
    s, t = dice.between(1, dice.level), dice.between(1, dice.level)
    images = list(zip(*times(matrix, [[1, s], [t, 1 + s * t]]), strict=True))
    return Problem(
        f"A linear map $T$ sends $(1, {t})$ to $({listed(images[0])})$ and $({s}, {1 + s * t})$ to "
        f"$({listed(images[1])})$. Find its standard matrix, which acts on column vectors.",
        matrix_of(matrix),
        [("Where does it send $(0, 1)$?", f"({listed(row[1] for row in matrix)})")],
    )


# Piecewise functions.


def _two_bars(dice: Dice) -> Problem:
    (low, high), a, b = dice.increasing(2), dice.between(1, dice.level - 1), dice.between(1, dice.level - 1)
    function = combination((a, f"|{polynomial(1, -low)}|"), (b, f"|{polynomial(1, -high)}|"))
    left, right = polynomial(-a - b, a * low + b * high), polynomial(a + b, -a * low - b * high)
    middle = polynomial(a - b, b * high - a * low)
    return Problem(
        f"Write $f(x) = {function}$ as a piecewise function, without absolute values.",
        cases_of((left, f"x < {low}"), (middle, rf"{low} \le x < {high}"), (right, rf"x \ge {high}")),
        [(f"What is $f(x)$ for $x > {high}$?", right), (f"What is $f(x)$ for ${low} < x < {high}$?", middle)],
    )


def _envelope(dice: Dice) -> Problem:
    slopes, crossing, height = dice.increasing(2), dice.rational(), dice.nonzero()
    flat, steep = (polynomial(slope, height - slope * crossing) for slope in slopes)
    name = dice.pick(["max", "min"])
    left, right = (flat, steep) if name == "max" else (steep, flat)
    first, second = (flat, steep) if dice.between(0, 1) else (steep, flat)
    ask = r"Write $\{}({},\ {})$ as a piecewise function of $x$.".format
    return Problem(
        ask(name, first, second),
        cases_of((left, f"x < {tex(crossing)}"), (right, rf"x \ge {tex(crossing)}")),
        [("For which $x$ are the two expressions equal?", f"x = {tex(crossing)}")],
        mirrored=ask(name, second, first),
    )


def _uniform_distribution(dice: Dice) -> Problem:
    low = dice.rational()
    width = dice.between(2, 3 * dice.reach)
    start, end = tex(low), tex(low + width)
    rising = polynomial(Fraction(1, width), -low / width)
    return Problem(
        f"$X$ is uniform on $[{start}, {end}]$. Find its distribution function $F(x)$ for all real $x$.",
        cases_of(("0", f"x < {start}"), (rising, rf"{start} \le x \le {end}"), ("1", f"x > {end}")),
        [("What is its density on that interval?", tex(Fraction(1, width)))],
    )


def _antiderivative(dice: Dice) -> Problem:
    (before, after), joint, start = dice.increasing(2), dice.positive(), dice.nonzero()
    bend = dice.nonzero() if dice.level > 2 else 0
    at_joint = start + before * joint
    derivative = cases_of((tex(before), f"x < {joint}"), (polynomial(2 * bend, after), f"x > {joint}"))
    right = polynomial(bend, after, at_joint - bend * joint**2 - after * joint)
    return Problem(
        f"$F$ is continuous on the real line, $F(0) = {start}$ and $F'(x) = {derivative}$. Find $F(x)$.",
        cases_of((polynomial(before, start), f"x < {joint}"), (right, rf"x \ge {joint}")),
        [(f"What is $F({joint})$?", tex(at_joint))],
    )


STARTERS: dict[str, list[Kind]] = {
    "equation": [_undo_addition, _undo_subtraction, _undo_multiplication, _add_up],
    "inequality": [_shift_inequality, _bound_in_words],
    "interval": [_interval_in_words],
    "set": [_run_of_integers, _small_union, _small_intersection],
    "matrix": [_small_transpose],
    "piecewise": [_without_bars],
}
LETTERED = [*STARTERS["equation"], *STARTERS["inequality"], *STARTERS["piecewise"]]
"""The starters that draw the letter of their variable."""
KINDS: dict[str, list[Kind]] = {
    "equation": [_line, _circle, _characteristic_equation, _tangent],
    "inequality": [_linear_inequality, _absolute_inequality, _discriminant, _half_plane],
    "interval": [_quadratic_inequality, _domain, _range, _convergence],
    "set": [_roots, _eigenvalues, _common_divisors, _congruence],
    "matrix": [_product, _inverse, _hessian, _linear_map],
    "piecewise": [_two_bars, _envelope, _uniform_distribution, _antiderivative],
}
