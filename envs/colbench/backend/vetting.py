"""Runs a file's references, to find each test's expected value and the tasks that cannot be scored fairly."""

import ast
import inspect
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from spicegym.containers import Sandbox, Session
from spicegym.envs.colbench.backend import trials
from spicegym.envs.colbench.backend.calls import bare_call, defined_by, names_in, parsed, wanted_function
from spicegym.envs.colbench.backend.messages import survives_submission
from spicegym.envs.colbench.backend.purity import is_pure
from spicegym.envs.colbench.backend.scoring import (
    HARNESS,
    LOAD_SECONDS,
    TEST_SECONDS,
    Ending,
    matches,
    run_calls,
)
from spicegym.envs.colbench.backend.task import Case, Task

MAX_REFERENCE_LENGTH = 20_000
MAX_TESTS = 1000

_TRIALS = f"{HARNESS}\n{inspect.getsource(trials)}"
_BATCH = 200
# Half of a submission's time, so that a reference that is kept is never close to the limit.
_SECONDS = TEST_SECONDS / 2
_ADDRESS = re.compile(r"(?i) at 0x[0-9a-f]{6,}")
_VARIES = "uses a clock or chance, or varies from run to run"
_THREADS = 4


class Row(NamedTuple):
    request: str
    reference: str
    tests: Sequence[str]


@dataclass
class _Candidate:
    row: Row
    function: ast.FunctionDef
    calls: list[str]
    own_names: set[str]
    """What the reference defines besides the function, and the agent is never told of."""

    @property
    def tests_use_own_names(self) -> bool:
        return any(name in call for name in self.own_names for call in self.calls)


def vet(box: Sandbox, rows: Sequence[Row]) -> list[Task | str]:
    """For each row, its task or the reason why it is left out."""
    batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
    threads = ThreadPoolExecutor(_THREADS)
    try:
        return [v for batch in threads.map(lambda batch: _vet_batch(box, batch), batches) for v in batch]
    finally:
        threads.shutdown(cancel_futures=True)


def _vet_batch(box: Sandbox, rows: Sequence[Row]) -> list[Task | str]:
    entries = [_candidate(row) for row in rows]
    candidates = {i: entry for i, entry in enumerate(entries) if isinstance(entry, _Candidate)}
    for candidate in candidates.values():
        if candidate.tests_use_own_names:
            with box.session() as session:
                session.run(HARNESS)
                candidate.calls = [_with_literals(session, candidate, call) for call in candidate.calls]
    quick = {i: c for i, c in candidates.items() if is_pure(c.row.reference, c.calls)}
    runs = dict(zip(quick, _run_twice(box, list(quick.values())), strict=True))
    verdicts: list[Task | str] = []
    for i, entry in enumerate(entries):
        if isinstance(entry, str):
            verdicts.append(entry)
        else:
            verdicts.append(_verdict(entry, runs.get(i) or _run_alone(box, entry)))
    return verdicts


def _candidate(row: Row) -> _Candidate | str:
    if missing := [part for part, value in zip(row._fields, row, strict=True) if not value]:
        return f"it has no {' or '.join(missing)}"
    if len(row.reference) > MAX_REFERENCE_LENGTH or len(row.tests) > MAX_TESTS:
        return f"it is over the limit of {MAX_REFERENCE_LENGTH:,} characters of code or {MAX_TESTS:,} tests"
    tree = parsed(row.reference)
    if tree is None:
        return "the reference is not valid Python"
    function = wanted_function(row.request, tree, row.tests)
    if function is None:
        return "no test calls a function of the reference"
    if not survives_submission(row.reference, function.name):
        return "the reference holds a mark that would cut a submission short"
    nodes = ast.walk(tree) if "import" in row.reference else ()
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    calls = [call for test in row.tests if (call := bare_call(test, function.name, imports))]
    if not calls:
        return "no test is valid Python that calls the function"
    return _Candidate(row, function, calls, set[str]().union(*map(defined_by, tree.body)) - {function.name})


def _run_twice(box: Sandbox, candidates: Sequence[_Candidate]) -> list[list[Ending] | None]:
    """Many references in each of two boxes. None for one that must run alone."""
    if not candidates:
        return []
    jobs = [(c.row.reference, c.function.name, c.calls) for c in candidates]
    code = f"{_TRIALS}\n[quickly(*job) for job in jobs]"
    with box.session() as one, box.session() as other:
        first = one.run(code, variables={"jobs": jobs}).value
        second = first and other.run(code, variables={"jobs": jobs}).value
    if second:
        return [a and b and _agreed(a, b) for a, b in zip(first, second, strict=True)]
    half = len(candidates) // 2
    return _run_twice(box, candidates[:half]) + _run_twice(box, candidates[half:]) if half else [None]


def _run_alone(box: Sandbox, candidate: _Candidate) -> list[Ending]:
    """As a submission runs. Tests may share files, so it repeats until the remaining ones agree."""
    source, name = candidate.row.reference, candidate.function.name
    with box.session() as first:
        endings = run_calls(first, source, name, candidate.calls, _SECONDS, _TRIALS, "watched")
        while kept := [i for i, ending in enumerate(endings) if not _fault(ending)]:
            with box.session() as other:
                again = run_calls(other, source, name, [candidate.calls[i] for i in kept], _SECONDS)
            for i, ending in zip(kept, _agreed([endings[i] for i in kept], again), strict=True):
                endings[i] = ending
            if not any(_fault(endings[i]) for i in kept):
                break
    return endings


def _with_literals(session: Session, candidate: _Candidate, call: str) -> str:
    """Arguments that use the reference's own helpers or tables are replaced by their values."""
    setup, newline, expression = call.rpartition("\n")
    tree = parsed(expression)
    if tree is None or not names_in(tree) & candidate.own_names:
        return call
    gather = "(lambda *args, **keywords: [*map(repr, args), *(f'{k}={v!r}' for k, v in keywords.items())])"
    arguments = expression.removeprefix(candidate.function.name)
    variables = {"source": candidate.row.reference, "setup": setup, "arguments": gather + arguments}
    code = "names = fresh_names(prepare(source))\nexec(setup, names)\neval(arguments, names)"
    values = session.run(code, LOAD_SECONDS, variables=variables).value
    rewritten = values and f"{setup}{newline}{candidate.function.name}({', '.join(values)})"
    return rewritten if rewritten and parsed(rewritten) else call


def _agreed(first: Sequence[Ending], second: Sequence[Ending]) -> list[Ending]:
    return [a if _fault(a) or matches(a, b) else ("varies", None) for a, b in zip(first, second, strict=True)]


def _fault(ending: Ending) -> str | None:
    """Why a test that the reference ends in this way is dropped."""
    how, value = ending
    if how != "returned":
        return {
            "raised": f"raises {value}",
            "opaque": f"returns something that is not plain data ({value})",
            "stopped": f"does not finish ({value})",
        }.get(how, _VARIES)
    if value is None:
        return "returns None"
    return _VARIES if _ADDRESS.search(repr(value)) else None


def _verdict(candidate: _Candidate, endings: Sequence[Ending]) -> Task | str:
    row, function = candidate.row, candidate.function
    faults = [_fault(ending) for ending in endings]
    cases = [
        Case(call, value)
        for call, (_, value), fault in zip(candidate.calls, endings, faults, strict=True)
        if not fault
    ]
    if not cases:
        return f"the reference {Counter(faults).most_common(1)[0][0]}"
    if all(matches(cases[0].expected, case.expected, loosely=True) for case in cases):
        return "a constant passes every test" + (" on which the reference works" if any(faults) else "")
    request = row.request
    if not re.search(rf"\b{function.name} *\(", request):
        request += f"\ndef {function.name}({ast.unparse(function.args)}):"
    return Task(request, function.name, row.reference, cases, len(row.tests) - len(cases))
