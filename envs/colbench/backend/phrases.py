"""Python in plain English: expressions as phrases, and then statements as rules.

Texts and numbers stay exact, since a solution needs them.
"""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

_OPERATORS: dict[type, tuple[str, int]] = {
    ast.Or: ("or", 1),
    ast.And: ("and", 2),
    ast.BitOr: ("combined by bitwise or with", 4),
    ast.BitXor: ("combined by exclusive or with", 4),
    ast.BitAnd: ("combined by bitwise and with", 4),
    ast.LShift: ("bit-shifted left by", 4),
    ast.RShift: ("bit-shifted right by", 4),
    ast.Add: ("plus", 5),
    ast.Sub: ("minus", 5),
    ast.Mult: ("times", 6),
    ast.MatMult: ("matrix-multiplied by", 6),
    ast.Div: ("divided by", 6),
    ast.FloorDiv: ("floor-divided by", 6),
    ast.Mod: ("modulo", 6),
    ast.Pow: ("to the power of", 7),
}
_COMPARISON, _ATOM = 3, 9
_RELATIONS: dict[type, str] = {
    ast.Eq: "is",
    ast.NotEq: "is not",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.Lt: "is below",
    ast.LtE: "is at most",
    ast.Gt: "is above",
    ast.GtE: "is at least",
    ast.In: "appears in",
    ast.NotIn: "does not appear in",
}
# By name and number of arguments. A method's object counts as its first.
_CALLS = {
    ("len", 1): "the length of {}",
    ("sum", 1): "the sum of {}",
    ("abs", 1): "the absolute value of {}",
    ("min", 1): "the smallest of {}",
    ("max", 1): "the largest of {}",
    ("min", 2): "the smaller of {} and {}",
    ("max", 2): "the larger of {} and {}",
    ("round", 1): "{} rounded to a whole number",
    ("round", 2): "{} rounded to {} decimals",
    ("int", 1): "{} truncated to a whole number",
    ("float", 1): "{} as a decimal number",
    ("str", 1): "{} as text",
    ("list", 1): "{} as a list",
    ("tuple", 1): "{} as a tuple",
    ("dict", 1): "{} as a dictionary",
    ("set", 0): "an empty set",
    ("set", 1): "the set of {}",
    ("type", 1): "the type of {}",
    ("sorted", 1): "{} sorted",
    ("reversed", 1): "{} reversed",
    ("all", 1): "all of {} hold",
    ("any", 1): "any of {} holds",
    ("isinstance", 2): "{} is of the type {}",
    ("range", 1): "the numbers from 0 to just under {}",
    ("range", 2): "the numbers from {} to just under {}",
    ("range", 3): "the numbers from {} to just short of {} in steps of {}",
    ("enumerate", 1): "the positions and items of {}",
    ("zip", 2): "{} paired with {}",
    (".items", 1): "the keys and values of {}",
    (".keys", 1): "the keys of {}",
    (".values", 1): "the values of {}",
    (".get", 2): "the entry for {1} in {0} (None if missing)",
    (".get", 3): "the entry for {1} in {0} ({2} if missing)",
    (".lower", 1): "{} in lower case",
    (".upper", 1): "{} in upper case",
    (".strip", 1): "{} trimmed of whitespace",
    (".split", 1): "the words of {}",
    (".split", 2): "{} split at {}",
    (".splitlines", 1): "the lines of {}",
    (".join", 2): "{1} joined by {0}",
    (".replace", 3): "{} with {} replaced by {}",
    (".startswith", 2): "{} starts with {}",
    (".endswith", 2): "{} ends with {}",
    (".count", 2): "the number of times {1} occurs in {0}",
    (".index", 2): "the position of {1} in {0}",
    (".append", 2): "append {1} to {0}",
    (".extend", 2): "extend {} with {}",
    (".add", 2): "add {1} to {0}",
    (".remove", 2): "remove {1} from {0}",
    (".sort", 1): "sort {}",
}
_TESTS = ("all", "any", "isinstance", "startswith", "endswith")
_PLACES = {0: "first", 1: "second", 2: "third", 3: "fourth", -1: "last", -2: "second last"}


def name_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_+", " ", name).strip().lower() or "item"


def literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def listed(parts: Sequence[str], last: str = "and") -> str:
    return f"{', '.join(parts[:-1])} {last} {parts[-1]}" if len(parts) > 1 else "".join(parts)


def condition(node: ast.expr) -> str:
    """As a clause that can follow "when"."""
    match node:
        case ast.BoolOp(op, values):
            parts = [f"({condition(v)})" if isinstance(v, ast.BoolOp) else condition(v) for v in values]
            return f" {_OPERATORS[type(op)][0]} ".join(parts)
        case ast.UnaryOp(ast.Not(), inner) if _is_test(inner):
            return f"it is not so that ({condition(inner)})"
        case ast.UnaryOp(ast.Not(), inner):
            return f"{phrase(inner)} is falsy"
        case ast.Compare(left, [ast.In() | ast.NotIn() as op], [ast.List(items) | ast.Tuple(items)]):
            return f"{phrase(left)} is {'one' if isinstance(op, ast.In) else 'none'} of ({_each(items)})"
        case ast.Compare(left, ops, others):
            steps = zip([left, *others], ops, others, strict=False)
            return " and ".join(
                f"{_within(a, 4)} {_RELATIONS[type(op)]} {_within(b, 4)}" for a, op, b in steps
            )
        case ast.Call() if _is_test(node):
            return _call(node)
    return f"{phrase(node)} is truthy"


def phrase(node: ast.expr) -> str:
    """As a noun."""
    if _is_test(node):
        return f"whether {condition(node)}"
    match node:
        case ast.Constant(value):
            return literal(value)
        case ast.Name(name):
            return name_words(name)
        case ast.Attribute(owner, name):
            return f"the {name_words(name)} of {_part(owner)}"
        case ast.BinOp(left, op, right):
            words, rank = _OPERATORS[type(op)]
            return f"{_within(left, rank + isinstance(op, ast.Pow))} {words} {_within(right, rank + 1)}"
        case ast.BoolOp(op, values):
            return (" or else " if isinstance(op, ast.Or) else " and ").join(map(_part, values))
        case ast.UnaryOp(op, inner):
            sign = {ast.USub: "-", ast.UAdd: ""}.get(type(op), "the inverse of ")
            return sign + _part(inner)
        case ast.IfExp(test, body, other):
            return f"{_within(body, 1)} when {condition(test)}, and otherwise {phrase(other)}"
        case ast.Call(ast.Name("sum"), [ast.GeneratorExp(ast.Constant(1), loops)]):
            return f"(a count of {_loops(loops)})"
        case ast.Call():
            return _call(node)
        case ast.Subscript(owner, key):
            return _entry(_part(owner), key)
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            kind = type(node).__name__.lower()
            return f"a {kind} of ({_each(items)})" if items else f"an empty {kind}"
        case ast.Dict(keys, values):
            return (
                f"a dictionary with ({'; '.join(map(pair, keys, values))})" if keys else "an empty dictionary"
            )
        case ast.ListComp(item, loops) | ast.SetComp(item, loops):
            return f"the {'set' if isinstance(node, ast.SetComp) else 'list'} of {_gathered(item, loops)}"
        case ast.GeneratorExp(item, loops):
            return _gathered(item, loops)
        case ast.DictComp(key, value, loops):
            return f"a dictionary with {pair(key, value)} for {_loops(loops)}"
        case ast.JoinedStr(parts):
            return f"the text made of ({_each(parts)})"
        case ast.FormattedValue(value, _, ast.JoinedStr(parts)):
            return f"{_part(value)} in the format {_each(parts)}"
        case ast.FormattedValue(value) | ast.Await(value):
            return phrase(value)
        case ast.Lambda(arguments, body):
            return f"{_part(body)} of each {listed([name_words(a.arg) for a in arguments.args]) or 'call'}"
        case ast.Starred(value):
            return f"all the items of {_part(value)}"
        case ast.NamedExpr(target, value):
            return f"{_part(value)} (called {phrase(target)})"
    return listed([phrase(c) for c in ast.iter_child_nodes(node) if isinstance(c, ast.expr)]) or "nothing"


def pair(key: ast.expr | None, value: ast.expr) -> str:
    return f"{_part(key)} mapped to {phrase(value)}" if key else f"all of {_part(value)}"


def targets(node: ast.expr) -> str:
    return listed([targets(item) for item in node.elts]) if isinstance(node, ast.Tuple) else phrase(node)


def _is_test(node: ast.expr) -> bool:
    match node:
        case ast.Compare() | ast.UnaryOp(ast.Not()):
            return True
        case ast.BoolOp(op, values):
            return isinstance(op, ast.And) or any(map(_is_test, values))
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name in _TESTS
    return False


def _within(node: ast.expr, least: int) -> str:
    """In brackets, unless it binds at least that tightly."""
    rank = _ATOM
    if isinstance(node, ast.BinOp | ast.BoolOp):
        rank = _OPERATORS[type(node.op)][1]
    elif _is_test(node):
        rank = _COMPARISON
    elif isinstance(node, ast.IfExp | ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp):
        rank = 0
    return phrase(node) if rank >= least else f"({phrase(node)})"


def _part(node: ast.expr) -> str:
    return _within(node, _ATOM)


def _each(items: Sequence[ast.expr]) -> str:
    return "; ".join(map(phrase, items))


def _gathered(item: ast.expr, loops: Sequence[ast.comprehension]) -> str:
    is_only_a_filter = (
        len(loops) == 1 and isinstance(item, ast.Name) and phrase(item) == phrase(loops[0].target)
    )
    return _loops(loops) if is_only_a_filter else f"{_part(item)} for {_loops(loops)}"


def _loops(loops: Sequence[ast.comprehension]) -> str:
    return ", and ".join(
        f"each {targets(loop.target)} among {_part(loop.iter)}"
        + "".join(f" where {condition(test)}" for test in loop.ifs)
        for loop in loops
    )


def _entry(owner: str, key: ast.expr) -> str:
    match key:
        case ast.Slice(start, stop, step):
            bounds = (("from position", start), ("up to position", stop), ("in steps of", step))
            return " ".join([f"the part of {owner}", *(f"{words} {_part(n)}" for words, n in bounds if n)])
        case ast.Constant(str(text)):
            return f"the {literal(text)} of {owner}"
        case ast.Constant(int(place)) if place in _PLACES:
            return f"the {_PLACES[place]} item of {owner}"
        case ast.UnaryOp(ast.USub(), ast.Constant(int(place))) if -place in _PLACES:
            return f"the {_PLACES[-place]} item of {owner}"
    return f"the entry for {_part(key)} in {owner}"


def _call(node: ast.Call) -> str:
    arguments = [_part(argument) for argument in node.args]
    function, owner = node.func, []
    name = function.id if isinstance(function, ast.Name) else ""
    if isinstance(function, ast.Attribute):
        name, owner = f".{function.attr}", [_part(function.value)]
    if template := _CALLS.get((name, len(owner) + len(arguments))):
        text = template.format(*owner, *arguments)
    else:
        text = phrase(function) + (f" applied to ({'; '.join(arguments)})" if arguments else "")
    return text + "".join(map(_option, node.keywords))


def _option(keyword: ast.keyword) -> str:
    match keyword.arg, keyword.value:
        case "reverse", ast.Constant(True):
            return " in descending order"
        case "key", value:
            return f" by {phrase(value)}"
    return f" with {name_words(keyword.arg or 'options')} set to {_part(keyword.value)}"


# Statements become sentences, each with the conditions under which it applies.

_ENTRIES_AT_ONCE = 5
_LONG_ENTRY = 50
_UPDATES: dict[type, str] = {
    ast.Add: "add {1} to {0}",
    ast.Sub: "subtract {1} from {0}",
    ast.Mult: "multiply {} by {}",
    ast.Div: "divide {} by {}",
}


@dataclass(frozen=True)
class Clause:
    text: str
    nodes: Sequence[ast.AST] = ()
    """The code that it tells of."""
    is_condition: bool = False
    is_exception: bool = False


@dataclass(frozen=True)
class Rule:
    clauses: Sequence[Clause]
    defines: str = ""
    """The name that gets a value. A result has its function's."""
    is_result: bool = False


def rules_of(body: Sequence[ast.stmt], main: str, function: str = "", *context: Clause) -> Iterator[Rule]:
    """`main` is the function that is wanted, and `function` the one that `body` is in."""
    may_have_ended = False
    for node in _with_result_inlined(body):
        if not context and _only_starts_empty(node, body):
            continue
        conditions = list(context)
        if may_have_ended and isinstance(node, ast.Return | ast.Raise):
            conditions.append(Clause("if no earlier case applies", is_exception=True))
        yield from _rules(node, main, function, conditions)
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            may_have_ended |= any(isinstance(inner, ast.Return | ast.Raise) for inner in ast.walk(node))


def defaults_of(function: ast.FunctionDef) -> Iterator[tuple[ast.expr, Rule]]:
    arguments = function.args
    positional = zip(
        reversed([*arguments.posonlyargs, *arguments.args]), reversed(arguments.defaults), strict=False
    )
    for argument, value in [*positional, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]:
        if value is not None:
            for clause, _ in _values(name_words(argument.arg), value, ""):
                yield value, Rule([Clause("by default", is_exception=True), clause], argument.arg)


def _only_starts_empty(node: ast.stmt, body: Sequence[ast.stmt]) -> bool:
    """Where a total or a collection starts goes without saying. A default that may be replaced does not."""
    match node:
        case ast.Assign([ast.Name()], ast.List([]) | ast.Dict([])):
            return True
        case ast.Assign([ast.Name(name)], ast.Constant(0)):
            updates = (n for statement in body for n in ast.walk(statement) if isinstance(n, ast.AugAssign))
            return any(_root(update.target) == name for update in updates)
    return False


def _with_result_inlined(body: Sequence[ast.stmt]) -> Sequence[ast.stmt]:
    match body:
        case [*before, ast.Assign([ast.Name(name)], value), ast.Return(ast.Name(result))] if name == result:
            return [*before, ast.Return(value)]
    return body


def _rules(node: ast.stmt, main: str, function: str, context: list[Clause]) -> Iterator[Rule]:
    def inside(body: Sequence[ast.stmt], *clauses: Clause) -> Iterator[Rule]:
        return rules_of(body, main, function, *context, *clauses)

    match node:
        case ast.FunctionDef() if node.name == main and not function:
            yield from rules_of(node.body, main, main)
        case ast.FunctionDef():
            given = listed([name_words(argument.arg) for argument in node.args.args]) or "nothing"
            helper = Clause(f"to work out {name_words(node.name)} from {given}", [ast.Name(node.name)])
            yield from rules_of(node.body, main, node.name, *context, helper)
        case ast.ClassDef():
            yield from inside(node.body, Clause(f"in a {name_words(node.name)}", [ast.Name(node.name)]))
        case ast.If() if "__name__" not in ast.unparse(node.test):
            for clause, body in _branches(node):
                yield from inside(body, clause)
        case ast.For(target, items, body, after):
            yield from inside(
                body, Clause(f"for each {targets(target)} among {phrase(items)}", [target, items])
            )
            yield from inside(after, Clause("if that was not stopped early"))
        case ast.While(test, body, after):
            yield from inside(body, Clause(f"for as long as {condition(test)}", [test], is_condition=True))
            yield from inside(after, Clause("if that was not stopped early"))
        case ast.With(items, body):
            held = [item.context_expr for item in items]
            yield from inside(body, Clause(f"using {listed([phrase(value) for value in held])}", held))
        case ast.Try(body, handlers, after, closing):
            yield from inside([*body, *after])
            for handler in handlers:
                error = targets(handler.type) if handler.type else "any error"
                yield from inside(handler.body, Clause(f"if that fails with {error}", is_exception=True))
            yield from inside(closing)
        case ast.Match(subject, cases):
            for case in cases:
                values = [n.value for n in ast.walk(case.pattern) if isinstance(n, ast.MatchValue)]
                choices = listed([phrase(value) for value in values], "or") or "anything else"
                when = Clause(f"when {phrase(subject)} is {choices}", [subject, *values], is_condition=True)
                yield from inside(case.body, when)
        # Other code outside functions is a demonstration.
        case _ if function or isinstance(node, ast.Assign | ast.AnnAssign):
            for clause, defines in _actions(node):
                is_result = isinstance(node, ast.Return)
                yield Rule(
                    [*context, clause], function if is_result else defines, is_result and function == main
                )


def _branches(node: ast.If) -> Iterator[tuple[Clause, Sequence[ast.stmt]]]:
    tests: list[ast.expr] = []
    rest: Sequence[ast.stmt] = [node]
    while len(rest) == 1 and isinstance(branch := rest[0], ast.If):
        text = f"{'failing that, ' if tests else ''}when {condition(branch.test)}"
        yield Clause(text, [branch.test], is_condition=True), branch.body
        tests.append(branch.test)
        rest = branch.orelse
    names = [name for test in tests for name in ast.walk(test) if isinstance(name, ast.Name)]
    if len(tests) == 1:
        yield Clause(f"unless {condition(node.test)}", tests, is_exception=True), rest
    else:
        yield Clause("in any other case", names, is_exception=True), rest


def _actions(node: ast.stmt) -> Iterator[tuple[Clause, str]]:
    """What a simple statement does, and the name that it changes."""
    match node:
        case ast.Return(value):
            yield from _values("the result", value or ast.Constant(None), "")
        case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
            for clause, name in _values(targets(target), value, _root(target)):
                yield Clause(clause.text, [target, *clause.nodes]), name
        case ast.AugAssign(target, op, value):
            template = _UPDATES.get(type(op))
            text = (
                template.format(phrase(target), phrase(value))
                if template
                else f"{phrase(target)} becomes {phrase(ast.BinOp(target, op, value))}"
            )
            yield Clause(text, [node]), _root(target)
        case ast.Expr(ast.Yield(ast.expr() as value) | ast.YieldFrom(value)):
            yield Clause(f"produce {phrase(value)}", [value]), ""
        case ast.Expr(ast.Call(function) as call) if _root(function) != "print":
            yield Clause(phrase(call), [call]), _root(function)
        case ast.Raise() | ast.Assert():
            check = f" unless {condition(node.test)}" if isinstance(node, ast.Assert) else ""
            yield Clause(f"it is an error{check}", is_exception=True), ""
        case ast.Delete(removed):
            yield Clause(f"remove {listed([phrase(target) for target in removed])}", removed), ""
        case ast.Break() | ast.Continue():
            yield Clause("stop looking" if isinstance(node, ast.Break) else "skip to the next"), ""


def _values(what: str, value: ast.expr, name: str) -> Iterator[tuple[Clause, str]]:
    """A long table is told a few entries at a time."""
    if not isinstance(value, ast.Dict) or not value.keys:
        yield Clause(f"{what} is {phrase(value)}", [value]), name
        return
    entries = list(zip(value.keys, value.values, strict=True))
    size = 1 if any(len(phrase(item)) > _LONG_ENTRY for item in value.values) else _ENTRIES_AT_ONCE
    for start in range(0, len(entries), size):
        some = entries[start : start + size]
        text = f"{what} {'also has' if start else 'is a dictionary with'} {'; '.join(pair(*e) for e in some)}"
        yield Clause(text, [node for entry in some for node in entry if node]), name


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
