"""A reference's statements as English sentences, each with the conditions under which it applies."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spicegym.envs.colbench.backend.phrases import condition, listed, name_words, pair, phrase, targets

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
        rest = [Clause("if no earlier case applies", is_exception=True)] * (
            may_have_ended and isinstance(node, ast.Return | ast.Raise)
        )
        yield from _rules(node, main, function, [*context, *rest])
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
