"""What is read from a reference and its tests without running them.

A test is cut down to the bare call that it makes: `f(2) == 5` would be true of an object that equals
everything, and would show the 5 to the code under test.
"""

import ast
import contextlib
import re
import threading
import warnings
from collections.abc import Iterator, Sequence

_SIGNATURE = re.compile(r"def +(\w+) *\(")
# One call and nothing else. Not parsing these saves seconds on a file of 100,000 tests.
_FLAT = r"""[^()'"#\n]++|'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_USUAL = re.compile(rf"(\w++)\((?:{_FLAT}|\((?:{_FLAT})*+\))*+\)")
_CALLED = re.compile(r"\b(\w++) *+\(")
_parsing = threading.Lock()


def parsed(source: str) -> ast.Module | None:
    """One thread at a time: Python 3.11's parser keeps its depth in shared state, and raises SystemError."""
    with _parsing, warnings.catch_warnings(action="ignore"):  # Of escapes such as "\d".
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def wanted_function(request: str, reference: ast.Module, tests: Sequence[str]) -> ast.FunctionDef | None:
    """The one whose signature the request gives, or else the first that the tests call."""
    functions = {node.name: node for node in reference.body if isinstance(node, ast.FunctionDef)}
    called = [name for name in _CALLED.findall("\n".join(tests)) if name in functions]
    names = [name for name in reversed(_SIGNATURE.findall(request)) if name in called] + called
    return functions[names[0]] if names else None


def bare_call(test: str, name: str, imports: Sequence[ast.stmt] = ()) -> str | None:
    """The first call of `name`, after the statements that its arguments need."""
    test = test.strip()
    usual = not imports and "'''" not in test and '"""' not in test and _USUAL.fullmatch(test)
    if usual and usual[1] == name:
        return test
    tree = parsed(test)
    if tree is None:
        return None
    for place, statement in enumerate(tree.body):
        call = next((node for node in ast.walk(statement) if _is_call_of(node, name)), None)
        if call is None:
            continue
        needed = names_in(call) - {name}
        lines: list[ast.AST] = [call]
        for earlier in reversed([*imports, *tree.body[:place]]):
            changed = _changed_by(earlier)
            if not isinstance(earlier, ast.Assert) and (changed & needed or (needed and "*" in changed)):
                needed |= names_in(earlier) - {name}
                lines.insert(0, earlier)
        with contextlib.suppress(RecursionError):
            return "\n".join(map(ast.unparse, lines))
    return None


def names_in(tree: ast.AST) -> set[str]:
    return {name for node in ast.walk(tree) for name in _names_of(node)}


def _names_of(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name


def defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    targets = (
        [statement.target] if isinstance(statement, ast.AnnAssign) else getattr(statement, "targets", ())
    )
    return {name for target in targets for name in names_in(target)}


def _changed_by(statement: ast.stmt) -> set[str]:
    return defined_by(statement) or names_in(statement)


def _is_call_of(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name


_PURE_MODULES = """
    base64 bisect cmath collections copy datetime fractions functools hashlib heapq itertools json math
    operator re statistics string textwrap typing unicodedata urllib.parse
"""
_PURE = frozenset(_PURE_MODULES.split())
_BUILT_INS = "open exec eval compile input globals vars id hash setattr delattr help breakpoint"
_REACHES_OUT = re.compile(
    rf"(?<![\w.'\"])(?:{'|'.join(_BUILT_INS.split())}) *\(|(?<!def )__(?!name__|main__)\w+__"
)
_IMPURE_MEMBERS = frozenset(["now", "utcnow", "today", "samples", "random", "sys"])


def is_pure(reference: str, calls: Sequence[str]) -> bool:
    """Whether it sees no clock and leaves no trace, and so can share a process while it is vetted.

    A guard against accidents. Against malice there is the sandbox.
    """
    code = "\n".join([reference, *calls])
    if _REACHES_OUT.search(code):
        return False
    if "import" not in code:
        return True
    tree = parsed(code)
    return tree is not None and all(map(_is_harmless, ast.walk(tree)))


def _is_harmless(node: ast.AST) -> bool:
    match node:
        case ast.Import(names):
            return all(alias.name in _PURE for alias in names)
        case ast.ImportFrom(module, names):
            return module in _PURE and not any(alias.name in _IMPURE_MEMBERS for alias in names)
        case ast.Attribute(_, name, use):
            return isinstance(use, ast.Load) and name not in _IMPURE_MEMBERS
    return True
