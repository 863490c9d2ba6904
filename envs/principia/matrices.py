"""Problems whose answer is a matrix."""

from fractions import Fraction

from spicegym.envs.principia.problem import Dice, Kind, Problem, combination, listed, matrix_of, tex, times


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


MATRICES: list[Kind] = [_product, _inverse, _hessian, _linear_map]
