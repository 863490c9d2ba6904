"""Names that answers give their values, as in `x = 3` or `f(t) = t²`, and spellings of one variable."""

import re
from collections.abc import Sequence

from spicegym.rewards.math.tree import (
    Node,
    has,
    is_equation,
    literal,
    node,
    number,
    rewrite,
    substitute,
    symbol,
    symbols,
    walk,
)

_IDENTITY = re.compile(r"(?:\\mathbb)?I(?:_(\d)(?:×\d)?)?")


def is_name(tree: Node) -> bool:
    """Whether it could stand on the left of a definition: `x`, `f(x)`, `AB`, `|v|` or `(a, b)`."""
    if tree.op == "symbol":
        return tree.text not in "π∞"
    if tree.op == "pow":
        return is_name(tree.args[0]) and (tree.args[0].op == "apply" or tree.args[0].text.isupper())
    if tree.op == "mul":
        return all(
            part.op in ("symbol", "pow") and is_name(part) and part.text[:1].upper() == part.text[:1]
            for part in tree.args
        )
    if tree.op == "bracket" or (tree.op == "call" and tree.text in ("abs", "det", "max", "min")):
        return all(map(is_name, tree.args))
    return tree.op == "apply"


def split_name(tree: Node) -> tuple[Node | None, Node]:
    """The name that a tree defines, if it does, and its value."""
    if is_equation(tree):
        left, right = tree.args
        if is_name(left) and (
            left.op != "symbol" or left.text not in symbols(right) or right.op == "builder"
        ):
            return left, right
        if left.op in ("pow", "call") and has(right, "matrix", "cases") and not has(left, "matrix"):
            return left, right
        if right.op in ("symbol", "apply") and symbols(right) and not symbols(left):
            return right, left
    return None, tree


def stem(name: Node) -> str:
    """The x of `x_1`."""
    return name.text.partition("_")[0]


def is_letter(name: Node) -> bool:
    """Whether a name is a plain one such as `A` or `f(x)`, and not `A⁻¹` or `f′(x)`."""
    return name.op in ("symbol", "apply") and "'" not in name.text and ";" not in name.text


def same_name(ours: Node, theirs: Node) -> bool:
    if ours.op == theirs.op == "symbol":
        return ours == theirs or (stem(ours) == stem(theirs) and stem(ours) in (ours.text, theirs.text))
    if {ours.op, theirs.op} == {"symbol", "apply"}:
        return bool({ours.text, theirs.text} <= {"y", "f"})
    return ours == theirs


def reports_value(equation: Node) -> bool:
    """`3m + n = 58` or `sin x = 1/2` reports a value. `2x + 3 = 7` and `x + y = 0` are only equations."""
    left, right = equation.args
    if symbols(right) or literal(right) == 0:
        return False
    if left.op == "call":
        return all(part.op == "symbol" for part in left.args)
    return len(symbols(left)) > 1 and not (left.op == "add" and any(not symbols(term) for term in left.args))


def is_one_step(equation: Node) -> bool:
    """`x - 3 = 0` and `2x = 6` are ways to write a line. `2x + 3 = 7` is a task."""
    terms = [term for side in equation.args for term in (side.args if side.op == "add" else (side,))]
    simple = not has(equation, "pow", "call") or not any(
        symbols(p) for p in walk(equation) if p.op in ("pow", "call")
    )
    return (
        simple
        and sum(literal(term) != 0 for term in terms) <= 2
        and sum(has(term, "add") for term in terms) == 0
    )


def names_differ(items: Sequence[Node]) -> bool:
    names = [split_name(item)[0] for item in items]
    return (
        None not in names
        and len({stem(name) if name and name.op == "symbol" else name for name in names}) > 1
    )


def align_arguments(gold: Node, answer: Node) -> Node:
    """The answer with the gold's letters for a function's arguments: `f(t) = t²` for `f(x) = …`."""
    (ours, _), (theirs, _) = split_name(gold), split_name(answer)
    if (
        ours is None
        or theirs is None
        or not ours.op == theirs.op == "apply"
        or len(ours.args) != len(theirs.args)
    ):
        return answer
    old, new = symbols(theirs), symbols(ours)
    plain = all(part.op == "symbol" for part in (*ours.args, *theirs.args))
    if not plain or old == new or len(old) != len(new) or (new - old) & symbols(answer):
        return answer
    return substitute(answer, {a.text: b for a, b in zip(theirs.args, ours.args, strict=True)})


def unify(gold: Node, answer: Node) -> tuple[Node, Node]:
    """Spell alike what means the same in both: y′ and dy/dx, y(x) and y, I and the identity matrix."""
    parts = list(walk(gold, answer))
    names = {part.text for part in parts if part.op == "symbol"}
    if not names:
        return gold, answer
    spellings = (
        _derivatives(names) | _variables_named_like_constants(parts) | _multiples_of_pi(gold, answer, names)
    )
    spellings |= _identities(parts, names) | _unit_vectors(parts, names)
    applied = {part.text for part in parts if part.op == "apply"}
    if not applied & (names | spellings.keys()) and not spellings.keys() & names:
        return gold, answer

    def respell(part: Node) -> Node:
        if part.op == "apply" and (part.text in names or part.text in spellings) and part.text != "f":
            arguments = {other.args for other in parts if other.op == "apply" and other.text == part.text}
            if len(arguments) == 1 and part.args[0].op == "symbol" and not _is_factor(part, parts):
                part = symbol(part.text)
            elif len(part.args) == 1 and part.text in names:
                return node("mul", symbol(part.text), *part.args)
        return spellings.get(part.text, part) if part.op == "symbol" else part

    return rewrite(gold, respell), rewrite(answer, respell)


def _is_factor(application: Node, parts: list[Node]) -> bool:
    """Whether `a(x)` is a times x: the letter is neither being defined nor has a derivative."""
    function = application.text.rstrip("'")
    defined = any(is_equation(part) and part.args[0].text == application.text for part in parts)
    return not defined and not any(part.text.startswith((f"{function}'", f"{function};")) for part in parts)


def _derivatives(names: set[str]) -> dict[str, Node]:
    """The lexer names dy/dx `y;x`."""
    spellings: dict[str, Node] = {}
    for name in sorted(name for name in names if ";" in name):
        function, _, by = name.partition(";")
        variables = by.split(",")
        if len(set(variables)) == 1:
            spellings.setdefault(function + "'" * len(variables), symbol(name))
        spellings[f"{function}_{''.join(variables)}"] = symbol(name)
    return spellings


def _variables_named_like_constants(parts: list[Node]) -> dict[str, Node]:
    """The i of "if i = j" is an index, and the e of `0 ≤ e < 1` an eccentricity."""
    tested = [row.args[1] for part in parts if part.op == "cases" for row in part.args]
    tested += [part for part in parts if part.text in ("<", "≤") and part.op == "relation"]
    sides = {
        side.text
        for part in walk(*tested)
        if part.op == "relation"
        for side in part.args
        if side.op == "symbol"
    }
    constants = sides & ({"i"} if not tested or symbols(*tested) else {"i", "e"})
    return {name: symbol(f"variable {name}") for name in constants}


def _multiples_of_pi(gold: Node, answer: Node, names: set[str]) -> dict[str, Node]:
    """`kπ` and `nπ` are one family of angles."""
    if (
        "π" not in names
        or not names <= set("πxθkn")
        or any(has(tree, "pow", "call", "cases") for tree in (gold, answer))
    ):
        return {}
    return (
        {"n": symbol("k")}
        if {"".join(symbols(tree) & {"k", "n"}) for tree in (gold, answer)} == {"k", "n"}
        else {}
    )


def _identities(parts: list[Node], names: set[str]) -> dict[str, Node]:
    matrices = [part for part in parts if part.op == "matrix"]
    if not matrices:
        return {}
    spellings = {}
    for name in names - symbols(*matrices) - {part.args[0].text for part in parts if is_equation(part)}:
        if identity := _IDENTITY.fullmatch(name):
            size = range(int(identity[1] or 0) or len(matrices[0].args))
            spellings[name] = node("matrix", *(node("row", *(number(i == j) for j in size)) for i in size))
    return spellings


def _unit_vectors(parts: list[Node], names: set[str]) -> dict[str, Node]:
    axes = {f"\\hat{letter}": axis % 3 for axis, letter in enumerate("ijkxyz")}
    vector = (
        next((part for part in parts if part.op in ("matrix", "bracket")), None)
        if names & axes.keys()
        else None
    )
    if vector is None:
        return {}
    size = range(len(vector.args))
    return {
        name: node("matrix", *(node("row", number(row == axis)) for row in size))
        for name, axis in axes.items()
        if axis in size
    }
