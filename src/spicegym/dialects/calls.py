"""Finding the tool calls in a reply's text. A call that cannot be read is kept, and spoils no other."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

from spicegym.arguments import is_shallow
from spicegym.model import Schema, ToolCall

_JSON = json.JSONDecoder(strict=False)  # Models write line breaks into strings.
_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
_CONSTANTS = {"true": True, "false": False, "null": None}
_FUNCTION = re.compile(r"([^>\n]++)>(.*)</function>\s*+", re.S)
# A value whose closing tag was forgotten ends where the next begins.
_PARAMETER = re.compile(
    r"<parameter=([^>\n]{1,200})>\n?(.*?)(?:\n?</parameter>|(?=\n<parameter=)|\n?\Z)", re.S
)
_ARGUMENT = re.compile(
    r"<arg_key>([^<]*+)</arg_key>\s*+<arg_value>(.*?)(?:</arg_value>|(?=<arg_key>)|\Z)", re.S
)
_GLM_CALL = re.compile(r"\s*+([\w.-]++)\s*+(<arg_key>.*</arg_value>)?\s*+", re.S)
_MISTRAL_CALL = re.compile(r"\s*+([\w.-]++)(?:\[CALL_ID\]\w*)?(?:\[ARGS\]|(?=\{))(.*)", re.S)
_GEMMA_CALL = re.compile(r"\s*call:([\w.-]+)(.*)", re.S)
_NAMED = re.compile(r'\{\s*+"name"\s*+:\s*+"(\w++)"')
_GEMMA_QUOTE = '<|"|>'
_BARE_KEY = re.compile(r"(?<=[{,])\s*+([^\s{}\[\],:\"]++)\s*+:")
_PYTHONS_NULL = re.compile(r"(?<=[:\[,])None\b(?!\")")


def split_calls(text: str, tools: Sequence[Schema] = ()) -> tuple[str, list[ToolCall]]:
    """The text outside the marked calls, and the calls. `tools` give the types of unquoted values."""
    said, calls, position = [], [], 0
    while opening := _OPENING.search(text, position):
        said.append(text[position : opening.start()])
        closing, read = _FORMS[opening[0]]
        end = _end_of_call(text, opening, closing)
        body, is_closed = text[opening.end() : end], text.startswith(closing, end)
        position = end + len(closing) if is_closed else end
        try:
            # GLM's form alone has no ending of its own, to show that no argument was cut off.
            found = read(body, tools) if is_closed or not _GLM_CALL.fullmatch(body) else []
        except _UNREADABLE:
            found = []
        calls += found or [ToolCall("", body.strip())]
    return ("".join([*said, text[position:]]).strip() if calls else text), calls


def json_calls(text: str, tools: Sequence[Schema] = ()) -> list[ToolCall]:
    """One call, a list, or several in a row. A fault spoils all up to the next line that opens one."""
    calls: list[ToolCall] = []
    rest = text.strip()
    while rest:
        try:
            value, end = _JSON.raw_decode(rest)
        except _UNREADABLE:
            broken, _, rest = rest.partition('\n{"')
            calls.append(ToolCall("", broken))
            rest = rest and '{"' + rest
            continue
        value = value.get("tool_calls", [value]) if isinstance(value, dict) else value
        calls += map(call_of, value if isinstance(value, list) else [value])
        rest = rest[end:].lstrip(" \t\r\n,;")
    return calls


def calls_among(text: str, names: Container[str]) -> list[ToolCall]:
    """The calls of known tools that are written as JSON in the midst of prose."""
    calls, position = [], 0
    while found := _NAMED.search(text, position):
        position = found.end()
        if found[1] in names:
            try:
                entry, position = _JSON.raw_decode(text, found.start())
                calls.append(call_of(entry))
            except _UNREADABLE:
                calls.append(ToolCall("", found[0]))
    return calls


def call_of(entry: Any) -> ToolCall:
    """From OpenAI's form of a call, or the `function` in it."""
    if not isinstance(entry, Mapping):
        return ToolCall("", str(entry))
    function = entry["function"] if isinstance(entry.get("function"), Mapping) else entry
    name, given = function.get("name"), function.get("arguments", function.get("parameters"))
    return ToolCall(
        name if isinstance(name, str) else "",
        as_arguments(given),
        str(entry.get("id") or ""),
        entry.get("extra_content"),
    )


def as_arguments(given: Any) -> Any:
    """A table by name, or a list by place. Anything else comes back as text."""
    with contextlib.suppress(*_UNREADABLE):
        value = given
        for _ in range(2):  # Granite writes its arguments as a string, which a server then quotes again.
            value = _JSON.decode(value.strip() or "null") if isinstance(value, str) else value
        if value is None or (isinstance(value, dict | list) and is_shallow(value)):
            return json.loads(json.dumps(value or {}))
    return given if isinstance(given, str) else "(neither a table of arguments nor a list)"


def _end_of_call(text: str, opening: re.Match[str], closing: str) -> int:
    """At its closing mark, or where the next call opens. Neither counts inside a JSON string."""
    start = opening.end()
    if brace := re.compile(r"\s*(?:[\w.-]+\[ARGS\])?(?=[\[{])").match(text, start):
        with contextlib.suppress(*_UNREADABLE):
            start = _JSON.raw_decode(text, brace.end())[1]
    marks = re.compile("|".join(map(re.escape, filter(None, (closing, opening[0])))))
    return found.start() if (found := marks.search(text, start)) else len(text)


def _tagged(body: str, tools: Sequence[Schema]) -> list[ToolCall]:
    """Three families share one tag: JSON (Qwen 3, Granite), XML (Qwen3.5, Nemotron) and GLM's pairs."""
    if body.lstrip().startswith("<function="):
        return [
            _xml_call(part, tools) for part in re.split(r"(?:^|(?<=</function>))\s*+<function=", body)[1:]
        ]
    if function := _GLM_CALL.fullmatch(body):
        return [_typed(function[1], _ARGUMENT.findall(function[2] or ""), tools)]
    return json_calls(body)


def _xml_call(text: str, tools: Sequence[Schema]) -> ToolCall:
    if (found := _FUNCTION.fullmatch(text)) is None or "\n<function=" in text:
        return ToolCall("", text)
    return _typed(found[1].strip(), _PARAMETER.findall(found[2]), tools)


def _typed(name: str, pairs: Sequence[tuple[str, str]], tools: Sequence[Schema]) -> ToolCall:
    """These forms do not quote strings, so only the schema can tell 7 from "7"."""
    functions = (tool.get("function", tool) for tool in tools)
    schema: Schema = next((function for function in functions if function.get("name") == name), {})
    properties = schema.get("parameters", {}).get("properties", {})
    values = {key.strip(): _value(text, properties.get(key.strip(), {})) for key, text in pairs}
    return ToolCall(name, as_arguments(values))


def _value(text: str, schema: Mapping[str, Any]) -> Any:
    kinds: list[Any] = []
    for choice in schema.get("anyOf") or schema.get("oneOf") or [schema]:
        kinds += kind if isinstance(kind := choice.get("type"), list) else [kind]
    if "string" in kinds:
        return None if "null" in kinds and text in ("null", "None") else text
    with contextlib.suppress(*_UNREADABLE):
        return _JSON.decode(text)
    with contextlib.suppress(*_UNREADABLE):
        return _literal(_parsed(text, "eval").body)
    return text


def _mistral(body: str, tools: Sequence[Schema]) -> list[ToolCall]:
    found = _MISTRAL_CALL.fullmatch(body)
    return [ToolCall(found[1], as_arguments(found[2] or "{"))] if found else json_calls(body)


def _gemma(body: str, tools: Sequence[Schema]) -> list[ToolCall]:
    """JSON with bare keys, and a token for quotes."""
    if not (found := _GEMMA_CALL.fullmatch(body)):
        return []
    pieces = found[2].split(_GEMMA_QUOTE)
    pieces[1::2] = map(json.dumps, pieces[1::2])
    pieces[::2] = (_PYTHONS_NULL.sub("null", _BARE_KEY.sub(r'"\1":', piece)) for piece in pieces[::2])
    return [ToolCall(found[1], as_arguments("".join(pieces) or "{"))]


def _pythonic(body: str, tools: Sequence[Schema]) -> list[ToolCall]:
    """`f(a=1)`, a line each (OLMo 3) or in a list (LFM, Llama 4). It is parsed, and never run."""
    try:
        statements = _parsed(body, "exec").body
    except SyntaxError:
        lines = body.strip().splitlines()
        return [call for line in lines if line.strip() for call in _one_line(line)] if len(lines) > 1 else []
    return [_python_call(node) for statement in statements for node in _expressions(statement)]


def _one_line(line: str) -> list[ToolCall]:
    return _pythonic(line, ()) or [ToolCall("", line)]


def _expressions(statement: ast.stmt) -> Iterator[ast.AST]:
    node = statement.value if isinstance(statement, ast.Expr) else statement
    yield from node.elts if isinstance(node, ast.List) else [node]


def _python_call(node: ast.AST) -> ToolCall:
    if not isinstance(node, ast.Call):
        return ToolCall("", ast.unparse(node))
    name = ast.unparse(node.func)
    with contextlib.suppress(*_UNREADABLE):
        if not (node.args and node.keywords):
            named = {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
            return ToolCall(name, as_arguments(named or list(map(_literal, node.args))))
    return ToolCall(name, ast.unparse(node))


class _JsonConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else node


def _literal(node: ast.AST) -> Any:
    return ast.literal_eval(_JsonConstants().visit(node))


def _parsed(source: str, mode: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source.strip(), mode=mode)


def _after_python_tag(body: str, tools: Sequence[Schema]) -> list[ToolCall]:
    return json_calls(body) if body.lstrip().startswith("{") else _pythonic(body, tools)


# Each opening mark, with its closing mark and the reader of what lies between.
_FORMS: dict[str, tuple[str, Callable[[str, Sequence[Schema]], list[ToolCall]]]] = {
    "<tool_call>": ("</tool_call>", _tagged),
    "[TOOL_CALLS]": ("", _mistral),
    "<|tool_call>": ("<tool_call|>", _gemma),
    "<function_calls>": ("</function_calls>", _pythonic),
    "<|tool_call_start|>": ("<|tool_call_end|>", _pythonic),
    "<|python_tag|>": ("", _after_python_tag),
    "<|tool_call|>": ("", json_calls),  # Granite 3.
}
_OPENING = re.compile("|".join(map(re.escape, _FORMS)))
MARKERS = (
    *_FORMS,
    *(closing for closing, _ in _FORMS.values() if closing),
    *("[ARGS]", "[CALL_ID]", _GEMMA_QUOTE, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
)
