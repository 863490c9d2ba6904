"""What a collaborator knows of a file's task: its reference, as facts in plain English."""

import ast
import contextlib
import functools
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from spicegym.envs.colbench.backend.calls import names_in, parsed
from spicegym.envs.colbench.backend.collaborator import MAX_REPLY_LENGTH, stems
from spicegym.envs.colbench.backend.phrases import Rule, defaults_of, listed, literal, name_words, rules_of
from spicegym.envs.colbench.backend.scoring import Fact, Task

_ROOM = MAX_REPLY_LENGTH - 30
_VERBS = stems("calculate compute determine analyze find check create generate estimate")
_ASPECT_OF_CALL = {
    **dict.fromkeys(("round", "int", "floor", "ceil", "trunc", "quantize"), "rounding"),
    **dict.fromkeys(
        ("sorted", "sort", "reverse", "reversed", "most_common", "nlargest", "nsmallest"), "order"
    ),
    **dict.fromkeys(("lower", "upper", "casefold", "title", "capitalize", "IGNORECASE", "I"), "case"),
    **dict.fromkeys(("sum", "min", "max", "abs"), "formula"),
    **dict.fromkeys(("get", "isinstance"), "edge"),
}
_IF_ABSENT = {
    "rounding": "No rounding is needed.",
    "order": "No sorting is needed.",
    "case": "Leave upper and lower case as they are.",
    "edge": "No special cases or checks are needed.",
}
_DECIMALS = re.compile(r"[%:][,\d]*\.\d+[fe%]")


def facts_of(task: Task) -> list[Fact]:
    tree = parsed(task.reference)
    assert tree is not None, "vetting leaves out a reference that does not parse"
    function = next(n for n in reversed(tree.body) if isinstance(n, ast.FunctionDef) and n.name == task.name)
    facts = list(_shapes(task, tree, function))
    try:
        shown = _squeezed(task.request)
        rules = [
            rule for value, rule in defaults_of(function) if f"={_squeezed(ast.unparse(value))}" not in shown
        ]
        rules += rules_of(tree.body, task.name)
    except RecursionError:
        return facts
    lookups = _lookups(tree)
    for number, rule in enumerate(rules, 1):
        facts += _told(
            rule, f"Step {number}" if len(rules) > 1 else "", lookups.get(rule.defines, frozenset())
        )
    present = {aspect for fact in facts for aspect in fact.aspects}
    for aspect, text in _IF_ABSENT.items():
        if aspect not in present:
            facts.append(Fact(text, "", frozenset(), aspects=frozenset([aspect]), is_rule=False))
    return facts


def _squeezed(text: str) -> str:
    return re.sub(r"[\s'\"]", "", text)


def _shapes(task: Task, tree: ast.Module, function: ast.FunctionDef) -> Iterator[Fact]:
    known = frozenset(
        n.value for n in ast.walk(tree) if isinstance(n, ast.Constant) and isinstance(n.value, str)
    )
    arguments = function.args
    parameters = [a.arg for a in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
    given, used = _arguments_of(task, parameters), names_in(function)
    shapes = {name: _shape(values, known) or "not a plain value" for name, values in given.items() if values}

    def fact(text: str, about: str, *aspects: str) -> Fact:
        text = textwrap.shorten(text, _ROOM, placeholder=" ...")
        return Fact(text, "", stems(about), stems(about), frozenset(aspects), is_rule=False)

    yield fact(
        f"The result is {_shape([case.expected for case in task.cases], known)}.", "", "shape", "output"
    )
    if shapes:
        inputs = "; ".join(f"{name_words(name)} is {text}" for name, text in shapes.items())
        yield fact(f"As for the inputs, {inputs}.", "", "shape", "input")
    for name in parameters:
        if name in shapes:
            yield fact(f"The input {name_words(name)} is {shapes[name]}.", name, "shape")
        if name not in used:
            yield fact(f"The input {name_words(name)} makes no difference to the result.", name)


def _lookups(tree: ast.Module) -> dict[str, frozenset[str]]:
    """For each table, the words for what is looked up in it. A question about those is about the table."""
    words: dict[str, frozenset[str]] = {}
    for node in ast.walk(tree):
        match node:
            case (
                ast.Subscript(ast.Name(table), key, ast.Load())
                | ast.Call(ast.Attribute(ast.Name(table), "get"), [key, *_])
                | ast.Compare(key, [ast.In() | ast.NotIn()], [ast.Name(table)])
            ):
                words[table] = words.get(table, frozenset()).union(*map(stems, names_in(key)))
    return words


def _told(rule: Rule, label: str, keys: frozenset[str]) -> Iterator[Fact]:
    """One fact, or several if it is too long for a reply."""
    nodes = [node for clause in rule.clauses for tree in clause.nodes for node in ast.walk(tree)]
    names = [name for node in reversed(nodes) if (name := _name(node)) and stems(name)]
    subject = stems(rule.defines) - _VERBS
    bounds = [
        ast.unparse(n)
        for node in nodes
        if isinstance(node, ast.Compare)
        for n in node.comparators
        if isinstance(n, ast.Constant)
    ]
    cues = subject.union(keys, *map(stems, [*names, *bounds]))
    topic = name_words(rule.defines) if subject else name_words(names[0])[:40] if names else "result"
    topic = " ".join([word for word in topic.split() if stems(word) - _VERBS][-4:])
    fact = functools.partial(
        Fact,
        question=f"How do I work out the {topic or 'result'}?",
        cues=cues,
        subject=subject | keys,
        aspects=frozenset(_aspects(rule, nodes)),
    )
    text = ", ".join(clause.text for clause in rule.clauses) + "."
    parts = textwrap.wrap(text, _ROOM, break_on_hyphens=False) if len(text) > _ROOM else [text]
    for number, part in enumerate(parts, 1):
        heading = f"{label or 'The rule'}, part {number} of {len(parts)}" if len(parts) > 1 else label
        yield fact(f"{heading}: {part}" if heading else part[0].upper() + part[1:])


def _name(node: ast.AST) -> str:
    match node:
        case ast.Name(name) | ast.Constant(str(name)):
            return name
    return ""


def _aspects(rule: Rule, nodes: Sequence[ast.AST]) -> Iterator[str]:
    if rule.is_result:
        yield "output"
    if any(clause.is_condition for clause in rule.clauses):
        yield "condition"
    if any(clause.is_exception for clause in rule.clauses):
        yield "edge"
    for node in nodes:
        match node:
            case ast.Name(name) | ast.Attribute(_, name) if name in _ASPECT_OF_CALL:
                yield _ASPECT_OF_CALL[name]
            case ast.BinOp(_, ast.FloorDiv() | ast.RShift()) | ast.FormattedValue(_, _, ast.JoinedStr()):
                yield from ("formula", "rounding")
            case ast.BinOp() | ast.AugAssign():
                yield "formula"
            case ast.UnaryOp(ast.Not()) | ast.Compare(_, _, [ast.Constant(0 | None | "") | ast.List([])]):
                yield from ("condition", "edge")
            case ast.IfExp() | ast.Compare(_, [ast.NotIn()]):
                yield from ("condition", "edge")
            case ast.Compare() | ast.BoolOp():
                yield "condition"
            case ast.Constant(str(text)):
                yield from ("wording", "rounding") if _DECIMALS.search(text) else ("wording",)
            case ast.Constant(int() | float() as number) if number not in (0, 1):
                yield "constant"


# What a function's arguments and results look like, told without any test's values.

_NAMES = {
    bool: "boolean",
    int: "whole number",
    float: "number",
    str: "string",
    bytes: "byte string",
    dict: "dictionary",
    frozenset: "set",
}
_DEPTH = 3
_MOST_FIELDS = 8


def _arguments_of(task: Task, parameters: Sequence[str]) -> dict[str, list[Any]]:
    """The literal values that the tests give each parameter."""
    values: dict[str, list[Any]] = {name: [] for name in parameters}
    for case in task.cases:
        match parsed(case.call):
            case ast.Module([*_, ast.Expr(ast.Call(_, arguments, keywords))]):
                named = [(keyword.arg or "", keyword.value) for keyword in keywords]
                for name, node in [*zip(parameters, arguments, strict=False), *named]:
                    with contextlib.suppress(ValueError, TypeError, KeyError):
                        values[name].append(ast.literal_eval(node))
    return values


def _shape(values: Sequence[Any], known: frozenset[str], depth: int = _DEPTH, *, plural: bool = False) -> str:
    """A dictionary's keys are named only if they are among `known`, the texts in the reference."""
    groups: dict[str, list[Any]] = {}
    for value in values:
        groups.setdefault(_kind(value), []).append(value)
    if "number" in groups:
        groups.pop("whole number", None)
    parts = []
    for kind, group in groups.items():
        noun = kind if kind == "None" else f"{kind.replace('nary', 'narie')}s" if plural else f"a {kind}"
        parts.append(" ".join([noun, *(_contents(kind, group, known, depth - 1) if depth else ())]))
    return listed(parts, "or")


def _kind(value: Any) -> str:
    match value:
        case None:
            return "None"
        case tuple([str(tag), _, *_]) if tag[:1] + tag[-1:] == "<>":  # As the harness tags a date or a type.
            return tag.strip("<>")
    return _NAMES.get(type(value), type(value).__name__)


def _contents(kind: str, group: Sequence[Any], known: frozenset[str], depth: int) -> Iterator[str]:
    def inner(values: Sequence[Any], *, plural: bool = False) -> str:
        return _shape(values, known, depth, plural=plural)

    if kind == "dictionary" and (keys := list(dict.fromkeys(key for value in group for key in value))):
        fields = [key for key in keys if key in known]
        if len(keys) <= 2 * len(fields) <= 2 * _MOST_FIELDS:
            yield "with " + listed(
                [f"{literal(k)} ({inner([d[k] for d in group if k in d])})" for k in fields]
            )
        else:
            entries = [entry for value in group for entry in value.values()]
            yield f"from {inner(keys, plural=True)} to {inner(entries, plural=True)}"
    elif kind == "tuple" and len(set(map(len, group))) == 1 and 0 < len(group[0]) <= _MOST_FIELDS:
        yield f"of ({'; '.join(inner(column) for column in zip(*group, strict=True))})"
    elif kind in ("list", "tuple", "set") and (items := [item for value in group for item in value]):
        yield f"of {inner(sorted(items, key=repr) if kind == 'set' else items, plural=True)}"
