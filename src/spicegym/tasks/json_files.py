"""JSON and JSON Lines, in the shapes that data sets are published in."""

import json
import re
from typing import IO, Any

from spicegym.arguments import MAX_DEPTH, is_shallow
from spicegym.errors import InputError
from spicegym.tasks.columns import Columns, Rows, as_text
from spicegym.tasks.files import MAX_FILE, MAX_LINE, read_lines, too_large

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_VALUES = re.compile(r"[\s\ufeff\x1a]*")
_WRAPPERS = ("data", "rows", "tasks", "examples", "questions", "documents", "items", "records")
_ASKED = ("qas", "questions")  # In a row for each passage, as flat copies of SQuAD have.


def read_json(text: IO[str], name: str, columns: Columns, *, by_line: bool) -> Rows:
    """Each record with its place. `by_line` is what the extension says; the content has the last word."""
    number = 1
    while (line := text.readline(MAX_LINE + 1)) and _BETWEEN_VALUES.fullmatch(line):
        number += line.endswith("\n")
    opening = line[:100].strip()
    if opening.startswith("[") or opening == "{" or not (by_line or _is_whole(line)):
        yield from _read_whole("\n" * (number - 1) + line, text, name, columns)
        return
    if len(line) > MAX_LINE:
        raise InputError(too_large(f"{name}, line {number}", "line"))
    lines = read_lines(text, name, number + 1)
    while line:
        values = _parse(line, name, number)
        line = ""  # A long line is not kept while its text is being cut.
        for value in values:
            if by_line and isinstance(value, dict) and columns.fits(value):
                yield from _record(value, f"{name}, line {number}", columns)
            else:
                yield from _unwrap(value, f"{name}, line {number}", columns)
        line, number = next(lines, ""), number + 1


def _is_whole(line: str) -> bool:
    if len(line) > MAX_LINE:
        return False
    try:
        _DECODER.decode(line)
    except (ValueError, RecursionError):
        return False
    return True


def _read_whole(start: str, text: IO[str], name: str, columns: Columns) -> Rows:
    parts, size = [start], len(start)
    while part := text.read(1 << 22):
        parts.append(part)
        if (size := size + len(part)) > MAX_FILE:
            raise InputError(too_large(name, "JSON file", MAX_FILE, "Save it as JSON Lines."))
    values = _parse("".join(parts), name, 1)
    parts.clear()
    yield from _unwrap(values[0] if len(values) == 1 else values, name, columns)


def _parse(text: str, name: str, first_line: int) -> list[Any]:
    values, position = [], 0
    try:
        while (gap := _BETWEEN_VALUES.match(text, position)) and gap.end() < len(text):
            value, position = _DECODER.raw_decode(text, gap.end())
            values.append(value)
            if not is_shallow(value):
                raise RecursionError
    except json.JSONDecodeError as error:
        last_line = text.rstrip().count("\n")
        near = text[max(0, error.pos - 20) : error.pos + 20].strip()
        raise InputError(
            f"{name}, line {first_line + min(error.lineno - 1, last_line)}: this is not valid JSON "
            f"({error.msg.removesuffix(' at')}, near {near!r}). Mend or remove it."
        ) from None
    except (ValueError, RecursionError):
        raise InputError(
            f"{name}, line {first_line}: the JSON is nested too deeply (the limit is {MAX_DEPTH} levels), "
            "or has a number of over 4,300 digits."
        ) from None
    return values


def _unwrap(value: Any, where: str, columns: Columns) -> Rows:
    if isinstance(value, dict) and not _is_squad_article(value):
        value = _table_inside(value, where, columns)
    if not isinstance(value, list):
        yield from _record(value, where, columns)
        return
    for number, item in enumerate(value, 1):
        place = where.removesuffix(", line 1")
        yield from _record(item, f"{place}, item {number}", columns)


def _table_inside(value: dict[str, Any], where: str, columns: Columns) -> Any:
    """The rows that an object wraps, or the object itself if it is a row."""
    if columns.fits(value):
        cells = value.values()
        if all(isinstance(cell, list) for cell in cells) and len(set(map(len, cells))) == 1:
            if not any(_is_table(cell) for cell in cells):
                return [dict(zip(value, row, strict=True)) for row in zip(*cells, strict=True)]
        elif all(isinstance(cell, dict) and all(map(str.isdigit, cell)) for cell in cells):
            return [{key: cell.get(row) for key, cell in value.items()} for row in next(iter(cells))]
        return value
    if "context" in value and any(_is_table(value.get(key)) for key in _ASKED):
        return value
    tables = [key for key, cell in value.items() if _is_table(cell)]
    tables = [key for key in tables if columns.fits(value[key][0])] or tables
    tables = [key for key in tables if key.casefold() in _WRAPPERS] or tables
    if len(tables) > 1 and columns.fits(value[tables[0]][0]):
        raise InputError(
            f"{where}: it holds several lists of rows ({', '.join(tables)}). Save each as a file."
        )
    if tables and (columns.fits(first := value[tables[0]][0]) or _is_squad_article(first)):
        return value[tables[0]]
    if value and all(isinstance(cell, dict) and columns.fits(cell) for cell in value.values()):
        return list(value.values())
    return next((value[key] for key in _WRAPPERS if isinstance(value.get(key), list)), value)


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_squad_article(value: dict[str, Any]) -> bool:
    paragraphs = value.get("paragraphs")
    return _is_table(paragraphs) and not {"context", "qas"}.isdisjoint(value["paragraphs"][0])


def _record(value: Any, where: str, columns: Columns) -> Rows:
    if isinstance(value, str) and len(columns.required) == 1:
        yield {columns.required[0]: value}, where
    elif _is_table(value) and "messages" in columns.required:
        yield {"messages": value}, where
    elif not isinstance(value, dict):
        raise InputError(f"{where}: expected a JSON object with named fields, but found {value!r:.40}.")
    elif _is_squad_article(value):
        yield from _flatten_squad(value, where, questions="question" in columns.names)
    elif "question" in columns.names and (asked := next(filter(_is_table, map(value.get, _ASKED)), None)):
        shared = {column: cell for column, cell in value.items() if cell is not asked}
        for number, question in enumerate(asked, 1):
            yield from _record(
                shared | question if isinstance(question, dict) else question,
                f"{where}, question {number}",
                columns,
            )
    else:
        yield value, where


def _flatten_squad(article: dict[str, Any], where: str, *, questions: bool) -> Rows:
    paragraphs = article["paragraphs"]
    title = as_text(article.get("title")) or as_text(paragraphs[0].get("context"))[:60]
    for number, paragraph in enumerate(paragraphs, 1):
        place = f"{where}, paragraph {number}"
        asked = (paragraph.get("qas") or []) if isinstance(paragraph, dict) else None
        if not isinstance(asked, list) or not all(isinstance(question, dict) for question in asked):
            raise InputError(f"{place}: a SQuAD paragraph is an object with 'context' and a list of 'qas'.")
        shared = {"title": title, "context": paragraph.get("context")}
        if not questions:
            yield shared, place
            continue
        for count, question in enumerate(asked, 1):
            yield {"answers": [], **question, **shared}, f"{place}, question {count}"
