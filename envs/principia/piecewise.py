"""Problems whose answer is a piecewise function."""

from fractions import Fraction

from spicegym.envs.principia.problem import Dice, Kind, Problem, cases_of, combination, polynomial, tex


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


PIECEWISE: list[Kind] = [_two_bars, _envelope, _uniform_distribution, _antiderivative]
