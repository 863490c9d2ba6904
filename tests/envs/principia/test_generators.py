import re
from collections import Counter

import pytest
import sympy

from spicegym.envs.principia import unseen
from spicegym.envs.principia.generators import KINDS, STARTERS
from spicegym.envs.principia.problem import LEVELS, Dice
from spicegym.envs.principia.tasks import generate
from spicegym.rewards import equivalent
from spicegym.rewards.math.answers import compare_answers
from spicegym.rewards.math.grader import assess
from spicegym.rewards.math.notation import normalise
from spicegym.rewards.math.parser import parse
from spicegym.rewards.math.symbolic import to_sympy

x, y, k = sympy.symbols("x y k", real=True)
SIDES = ("train", "test")
LATER_KINDS = [kind for kinds in (*KINDS.values(), *unseen.KINDS.values()) for kind in kinds]
EVERY_KIND = [(kind, 1) for kinds in (*STARTERS.values(), *unseen.STARTERS.values()) for kind in kinds]
EVERY_KIND += [(kind, level) for kind in LATER_KINDS for level in LEVELS[1:]]


def read(text):
    tree = parse(normalise(text))
    if tree.op == "matrix":
        return sympy.Matrix([[to_sympy(entry) for entry in row.args] for row in tree.args])
    if tree.op == "relation":
        return sympy.Rel(*map(to_sympy, tree.args), {"=": "==", "≤": "<="}.get(tree.text, tree.text))
    return [to_sympy(item) for item in tree.args] if tree.op == "bracket" else to_sympy(tree)


def tex(value):
    return sympy.latex(value, mat_str="pmatrix", mat_delim="")


def solve(relation, variable=x):
    return tex(sympy.solveset(relation, variable, sympy.Reals))


def through(p, q):
    return sympy.Line(p, q).equation(x, y)


def half_plane(question, p, q, *_):
    line = through(read(p), read(q))
    line *= sympy.sign(line.subs({x: 0, y: 0}))
    return tex(line >= 0 if "closed" in question else line > 0)


def tangent(_, curve, at):
    curve, at = read(curve).rhs, read(at).rhs
    return f"y = {tex(curve.subs(x, at) + curve.diff(x).subs(x, at) * (x - at))}"


def discriminant(question, _, equation):
    value = sympy.discriminant(read(equation).lhs, x)
    return solve(value > 0 if "two" in question else value < 0 if "no real" in question else value >= 0, k)


def convergence(_, series):
    term = read(series.partition(r"\infty")[2])
    n = sympy.Symbol("n", real=True)
    ratio = sympy.simplify(term.subs(n, 10**2 + 1) / term.subs(n, 10**2))
    ratio *= sympy.Rational(101, 100) ** (2 if "n^2" in series else 1 if r"n \cdot" in series else 0)
    ends = sorted((sympy.solve(ratio - sign)[0], sign) for sign in (1, -1))
    closed = ["n^2" in series or (r"n \cdot" in series and sign < 0) for _, sign in ends]
    return tex(sympy.Interval(ends[0][0], ends[1][0], not closed[0], not closed[1]))


def linear_map(_, __, *vectors):
    u, image_u, v, image_v = map(read, vectors)
    return tex(sympy.Matrix([image_u, image_v]).T * sympy.Matrix([u, v]).T.inv())


def antiderivative(_, __, start, derivative, ___):
    (before, test), (after, _) = (row.split("&") for row in derivative.split("{cases}")[1][:-4].split(r"\\"))
    joint, left = read(test).rhs, read(start.split("=")[1]) + read(before) * x
    right = left.subs(x, joint) + sympy.integrate(read(after), (x, joint, x))
    return tex(sympy.Piecewise((left, x < joint), (right, True)))


def congruence(_, __, ___, statement):
    factor, target, modulus = map(int, re.findall(r"\d+", statement))
    return str({value for value in range(modulus) if factor * value % modulus == target})


def circle(_, p, q):
    return tex(sum((v - a) * (v - b) for v, a, b in zip((x, y), read(p), read(q), strict=True))) + " = 0"


def value_range(_, function, on):
    return tex(sympy.calculus.util.function_range(read(function.split("=")[1]), x, sympy.Interval(*read(on))))


def common_divisors(_, a, b):
    return tex(set(sympy.divisors(int(a))) & set(sympy.divisors(int(b))))


def uniform_distribution(_, __, on, *___):
    low, high = read(on)
    return rf"\min(1, \max(0, {tex((x - low) / (high - low))}))"


def bisector(_, p, q):
    squares = (sum((v - a) ** 2 for v, a in zip((x, y), read(end), strict=True)) for end in (p, q))
    return f"{tex(sympy.expand(next(squares) - next(squares)))} = 0"


def parabola(_, vertex, point):
    (p, q), (r, s) = read(vertex), read(point)
    return f"y = {tex(sympy.interpolate([(p, q), (r, s), (2 * p - r, s)], x))}"


def image(_, __, us, ___, vs, formula):
    u, v = sympy.symbols("u v", real=True)
    values = read(formula).subs({u: sympy.AccumBounds(*read(us)), v: sympy.AccumBounds(*read(vs))})
    return f"({tex(values.min)}, {tex(values.max)})"


def wave(_, __, formula):
    level = read(re.sub(r"\\(sin|cos)\^2\(\dx\)", " x", formula))
    return tex(sympy.imageset(x, level, sympy.Interval(0, 1)))


def remainders(_, formula, modulus, __):
    value, n = read(formula), sympy.Symbol("n", real=True)
    return str({value.subs(n, each) % int(modulus) for each in range(1, 40)})


def matrix_equation(_, __, equation):
    factor, added, total = re.fullmatch(r"(\d)X \+ (.*) = (.*)", equation).groups()
    return tex((read(total) - read(added)) / int(factor))


def shifted(_, given, call, __):
    moved, rows = read(call[1:]), given.split("{cases}")[1][:-4].split(r"\\")
    pieces = ([read(part).subs(x, moved) for part in row.split("&")] for row in rows)
    return tex(sympy.Piecewise(*pieces))


def bent_line(_, before, corner, after, __):
    p, q = read(corner)
    return rf"\max({tex(q + int(before) * (x - p))}, {tex(q + int(after) * (x - p))})"


# Each works the answer out from the question and its formulas, by another route than the generator's.
SOLVERS = {
    "_line": lambda _, p, q: f"{tex(through(read(p), read(q)))} = 0",
    "_circle": circle,
    "_characteristic_equation": lambda _, m, __: tex(read(m).charpoly().as_expr()) + " = 0",
    "_tangent": tangent,
    "_linear_inequality": lambda _, inequality, __: inequality,
    "_absolute_inequality": lambda _, inequality, __: inequality,
    "_discriminant": discriminant,
    "_half_plane": half_plane,
    "_quadratic_inequality": lambda _, inequality: solve(read(inequality)),
    "_domain": lambda _, f: tex(sympy.calculus.util.continuous_domain(read(f), x, sympy.Reals)),
    "_range": value_range,
    "_convergence": convergence,
    "_roots": lambda _, equation: solve(read(equation)),
    "_eigenvalues": lambda _, m: str(set(read(m).eigenvals())),
    "_common_divisors": common_divisors,
    "_congruence": congruence,
    "_product": lambda _, product: product,
    "_inverse": lambda _, m: tex(read(m).inv()),
    "_hessian": lambda _, f: tex(sympy.hessian(read(f.split("=")[1]), (x, y))),
    "_linear_map": linear_map,
    "_two_bars": lambda _, f: f,
    "_envelope": lambda _, f, __: f,
    "_uniform_distribution": uniform_distribution,
    "_antiderivative": antiderivative,
    "_bisector": bisector,
    "_parabola": parabola,
    "_sandwich": lambda _, __, chain: chain,
    "_rising": lambda _, f: solve(read(f).diff(x) > 0),
    "_image": image,
    "_wave": wave,
    "_prime_factors": lambda _, n: str(set(sympy.primefactors(int(n)))),
    "_remainders": remainders,
    "_jacobian": lambda _, inputs, outputs: tex(sympy.Matrix(read(outputs)).jacobian(read(inputs))),
    "_matrix_equation": matrix_equation,
    "_shifted": shifted,
    "_bent_line": bent_line,
}


@pytest.mark.parametrize("kind", LATER_KINDS)
def test_answers_match_an_independent_solution(kind):
    for seed in range(6):
        problem = kind(Dice(seed, 2 + seed % 3))
        solution = SOLVERS[kind.__name__](problem.question, *problem.question.split("$")[1::2])
        assert equivalent(solution, problem.answer), (problem, solution)


@pytest.mark.parametrize(("kind", "level"), EVERY_KIND)
def test_each_answer_is_in_solved_form_and_no_part_of_the_question_is(kind, level):
    for seed in range(3):
        problem = kind(Dice(seed, level))
        for _, answer in [*problem.steps, ("", problem.answer)]:
            assert compare_answers(answer, f"Result: {answer}", problem.question, solved=True), problem
        if problem.answer not in problem.question:
            pieces = problem.question.split("$")[1::2] or re.findall(
                r"\S+(?: [-+<>=] \w+)+|\|.*\|", problem.question
            )
            for piece in [problem.question, *pieces]:
                # Without the problem, so that it is the solved form and not the text that is checked.
                assert not assess(problem.answer, rf"\boxed{{{piece}}}", "", solved=True), (problem, piece)


def test_every_type_has_four_kinds_and_a_starter():
    assert len(KINDS) == 6
    assert all(len(kinds) >= 4 and STARTERS[name] for name, kinds in KINDS.items())


@pytest.mark.parametrize("level", LEVELS)
def test_sides_share_no_problem_and_no_answer_is_common(level):
    train, test = ([generate(i, level, list(KINDS), side) for i in range(1500)] for side in ("train", "test"))
    assert not {problem.question for problem in train} & {problem.question for problem in test}
    assert len({problem.question for problem in train}) > 1200
    assert {problem.type for problem in test} == set(KINDS)
    assert (
        Counter(
            problem.answer.split("= ")[-1] for problem in train if "= 0" not in problem.answer
        ).most_common(1)[0][1]
        < 45
    )


def test_no_test_problem_is_a_training_problem_with_another_letter_order_or_wording():
    def content(problem):
        return *sorted(re.findall(r"\d+", problem.question)), re.sub(r"\b[a-z]\b", "", problem.answer)

    train, test = ({content(generate(i, 1, list(KINDS), side)) for i in range(4000)} for side in SIDES)
    assert not train & test and len(train) > 1500


@pytest.mark.parametrize("name", ["equation", "inequality", "piecewise"])
def test_no_training_problem_is_a_test_problem_turned_round(name):
    train, test = ([generate(i, 2, [name], side) for i in range(2000)] for side in SIDES)
    mirrored = {problem.mirrored for problem in train} - {""}
    assert not mirrored & {problem.question for problem in test}
    assert mirrored & {problem.question for problem in train}, "the generators do write those"
