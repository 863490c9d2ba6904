"""SymPy rewrites and prints each object, so the grader meets a printer that it does not share."""

import sympy
from hypothesis import assume, given
from hypothesis import strategies as st

from spicegym.rewards.math.answers import compare_answers

x, y = sympy.symbols("x y", real=True)
rationals = st.builds(sympy.Rational, st.integers(-30, 30), st.integers(1, 9))
nonzero = rationals.filter(bool)
nudges = st.sampled_from([1, -1, sympy.Rational(1, 7), sympy.Rational(1, 10**30)])
atoms = st.sampled_from(
    [x, y, x, sympy.pi, sympy.sqrt(2), sympy.sin(x), sympy.exp(y), sympy.cos(2 * x), 1 / (x**2 + 1)]
)
terms = st.builds(lambda a, atom, b: a * atom + b, nonzero, atoms, rationals)
expressions = st.builds(lambda a, b, c: a * b + c, terms, terms, terms)
rewrites = st.sampled_from([sympy.expand, sympy.together, sympy.expand_trig, sympy.factor_terms])
printers = st.sampled_from([sympy.latex, str, lambda e: sympy.latex(e, mul_symbol="dot", ln_notation=True)])
ends = st.lists(rationals, min_size=4, max_size=4, unique=True).map(sorted)
flags = st.tuples(st.booleans(), st.booleans())


def same(gold, answer):
    return compare_answers(
        *(text if isinstance(text, str) else sympy.latex(text) for text in (gold, answer))
    ).equivalent


@given(expressions, rewrites, printers, nudges, atoms)
def test_expressions(expression, rewrite, printed, nudge, atom):
    assert same(expression, printed(rewrite(expression))) is True
    assert same(expression, printed(rewrite(expression + nudge * atom))) is False


@given(terms, terms, nonzero, nudges)
def test_equations(left, right, factor, nudge):
    curve = y**3 + x * left - right
    gold = f"{sympy.latex(y**3 + x * left)} = {sympy.latex(right)}"
    assert same(gold, f"0 = {sympy.latex(sympy.expand(factor * curve))}") is True
    assert same(gold, f"0 = {sympy.latex(sympy.expand(factor * curve) + nudge)}") is not True


@given(nonzero, nonzero, rationals, nonzero, nudges)
def test_inequalities(a, b, c, factor, nudge):
    gold, moved = a * x + b * y < c, sympy.expand(factor * (c - a * x - b * y))
    sign = ">" if factor > 0 else "<"
    assert same(gold, f"{sympy.latex(moved)} {sign} 0") is True
    for mutant in (f"{moved} {sign}= 0", f"{-moved} {sign} 0", f"{moved + nudge} {sign} 0"):
        assert same(gold, mutant) is False


@given(ends, flags, flags, st.integers(0, 3))
def test_intervals(points, first, second, flipped):
    def union(opens):
        return sympy.Interval(*points[:2], *opens[:2]) | sympy.Interval(*points[2:], *opens[2:])

    opens = [*first, *second]
    gold = union(opens)
    assert same(gold, gold.as_relational(x)) is True
    opens[flipped] = not opens[flipped]
    assert same(gold, union(opens)) is False
    assert same(gold, union(opens).as_relational(x)) is False


@given(
    st.lists(terms, min_size=2, max_size=5, unique=True), rewrites, st.randoms(use_true_random=False), nudges
)
def test_sets(members, rewrite, rng, nudge):
    def written(items):
        return r"\{" + ", ".join(sympy.latex(rewrite(item)) for item in rng.sample(items, len(items))) + r"\}"

    gold = sympy.FiniteSet(*members)
    assert same(gold, written([*members, members[0]])) is True
    assert same(gold, written(members[1:])) is False
    assert same(gold, written([members[0] + nudge, *members[1:]])) is False


@given(st.lists(terms, min_size=6, max_size=6), nonzero, st.integers(0, 5), nudges)
def test_matrices(entries, factor, place, nudge):
    gold = sympy.Matrix(2, 3, entries)
    assert same(gold, sympy.latex(factor) + sympy.latex(gold / factor)) is True
    assert same(gold, str(gold.tolist())) is True
    assert same(gold, gold.T) is False
    entries[place] += nudge
    assert same(gold, sympy.Matrix(2, 3, entries)) is False


@given(terms, terms, rationals, rewrites, nudges)
def test_piecewise_functions(left, right, joint, rewrite, nudge):
    assume((left - right).subs(x, joint).expand() != 0)
    gold = sympy.Piecewise((left, x < joint), (right, True))
    assert same(gold, sympy.Piecewise((rewrite(right), x >= joint), (rewrite(left), True))) is True
    assert same(gold, sympy.Piecewise((left, x <= joint), (right, True))) is False
    assert same(gold, sympy.Piecewise((left, x < joint + nudge), (right, True))) is False
