"""Problems whose answer is an equation or an inequality. Each is built backwards from its answer."""

from fractions import Fraction

from spicegym.envs.principia.problem import (
    Dice,
    Kind,
    Problem,
    combination,
    listed,
    matrix_of,
    polynomial,
    tex,
)

_FLIPPED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le"}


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
    a, b, c, wanted = (
        dice.between(1, dice.level**2 - 3),
        dice.nonzero(),
        dice.nonzero(),
        dice.pick(list(signs)),
    )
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


EQUATIONS: list[Kind] = [_line, _circle, _characteristic_equation, _tangent]
INEQUALITIES: list[Kind] = [_linear_inequality, _absolute_inequality, _discriminant, _half_plane]
