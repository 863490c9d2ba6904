"""Which references can share a process while they are vetted: those that see no clock and leave no trace."""

import ast
import re
from collections.abc import Sequence

from spicegym.envs.colbench.backend.calls import parsed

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
    """A guard against accidents. Against malice there is the sandbox."""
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
