"""One episode's runs, in a box that it has to itself, and the tool calls that the host answers for it."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from spicegym.containers.arguments import Files, Tools, check_fetch, check_timeout, pack_request
from spicegym.containers.box import Box, Pool
from spicegym.containers.inside.plain import check_depth, from_line, to_line, unpack
from spicegym.containers.inside.wire import ABORT, CALL, FINISHED, PATIENCE, REPLY, RESET, RUN
from spicegym.errors import InfrastructureError, InputError, SpicegymError

_LIMITS = ("timeout", "memory", "processes", "disk", "output")

_Call = tuple[str, list[Any], dict[str, Any]]


@dataclass(frozen=True)
class Result:
    """How a run ended. The code chooses all of it, except its time and any limit that it passed."""

    status: str
    """`ok`, `error`, or the limit that it passed: `timeout`, `memory`, `processes`, `disk` or `output`."""
    stdout: str = ""
    stderr: str = ""
    value: Any = None
    """The last expression, if it is plain data (what JSON holds, tuples, sets, bytes) and not too large."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Those of `fetch` that exist."""
    processor_seconds: float = field(default=0.0, compare=False, repr=False)
    """Counted by the kernel and read from outside the code. A child that nobody waits for can escape it."""


class ToolError(SpicegymError):
    """Raised by a tool to refuse a call. The code gets an exception with the same message."""


class Session:
    """Variables and scratch files last from run to run, until `close()`. `Sandbox.session()` makes one."""

    def __init__(self, pool: Pool, timeout: float) -> None:
        self._pool, self._timeout = pool, timeout
        self._box: Box | None = None
        # Runs take turns. The second lock is held only briefly, so `close()` never waits for a run.
        self._turn, self._handover = threading.RLock(), threading.Lock()
        self._running = self._closed = False

    def run(
        self,
        code: str,
        timeout: float | None = None,
        *,
        tools: Tools | None = None,
        variables: Mapping[str, Any] | None = None,
        files: Files | None = None,
        fetch: Iterable[str] = (),
    ) -> Result:
        """Run Python code. After a limit or a crash of the interpreter, the next run has no variables.

        `tools` are functions that the code calls and the host runs, with JSON between them. A tool's
        exception other than `ToolError` comes out of this call. `variables` are globals to set first.
        `files` are written to the working folder, and `fetch` names those to bring back.
        """
        seconds = self._timeout if timeout is None else check_timeout(timeout)
        tools, wanted = tools or {}, check_fetch(fetch)
        request = pack_request(code, tools, variables or {}, files or {}, wanted, self._pool.settings.disk)
        with self._turn:
            with self._handover:
                if self._closed:
                    raise InputError("This session is closed. Open another with Sandbox.session().")
                if self._running:
                    raise InputError("A tool cannot run code in the session that called it. Open another.")
                self._running, box = True, self._box
            try:
                if box is None:
                    box = self._box = self._pool.borrow()
                return self._result(box, _converse(box, request, seconds, tools), wanted)
            finally:
                self._running = False
                if self._closed:  # While the box was starting.
                    self.close()

    def close(self) -> None:
        """End the episode's processes and delete its files. A run on another thread is cut short."""
        self._closed = True
        with self._handover:
            box, self._box, running = self._box, None, self._running
        if box and running:
            box.stop()
        elif box:
            self._pool.give_back(box)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _result(self, box: Box, ending: list[bytes], wanted: list[str]) -> Result:
        settings = self._pool.settings
        computed, verdict = ending[0].decode().split(" ", 1)
        seconds, report = float(computed), ending[3]
        stdout = ending[1][: settings.output]
        stderr = ending[2][: settings.output - len(stdout)]
        printed, complaint = (text.decode(errors="replace") for text in (stdout, stderr))
        if verdict in _LIMITS:
            return Result(verdict, printed, complaint, processor_seconds=seconds)
        if verdict.startswith("exit"):
            code = int(verdict.split()[1])
            fault = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        elif verdict == FINISHED and (read := _read_report(report, wanted, 2 * settings.message_size)):
            status, value, files = read
            if status in _LIMITS:
                box.ask(RESET if status == "disk" else ABORT)
            return Result(status, printed, complaint, value, files, seconds)
        else:
            box.ask(ABORT)
            fault = "tampered with the sandbox"
        complaint += f"The process {fault}. Its variables are lost.\n"
        return Result("error", printed, complaint, processor_seconds=seconds)


def _converse(box: Box, request: bytes, seconds: float, tools: Tools) -> list[bytes]:
    wait = seconds * PATIENCE
    kind, *parts = box.ask(RUN, request, seconds=seconds, wait=wait)
    while kind == CALL:
        try:
            call = _read_call(parts[0])
            reply = _answer_call(tools, call) if call else None
        except BaseException:
            with contextlib.suppress(InfrastructureError):
                box.ask(ABORT)
                box.ask(ABORT)  # The run may have ended by itself during the call.
            raise
        kind, *parts = box.ask(REPLY, reply, wait=wait) if reply else box.ask(ABORT)
    return parts


def _read_call(line: bytes) -> _Call | None:
    """None for anything that the worker would not have written."""
    try:
        check_depth(call := from_line(line))
    except ValueError:
        return None
    match call:
        case [str(name), list(args), dict(kwargs)]:
            return name, args, kwargs
    return None


def _answer_call(tools: Tools, call: _Call) -> bytes:
    name, args, kwargs = call
    if name not in tools:
        return to_line(["refusal", f"There is no tool {name!r} in this run."])
    if fault := _misuse(tools[name], args, kwargs):
        return to_line(["misuse", f"{name}(): {fault}"])
    try:
        result = tools[name](*args, **kwargs)
    except ToolError as error:
        return to_line(["refusal", str(error)])
    try:
        return to_line(["return", result])
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The tool {name!r} must return what JSON can hold: {error}.") from error


def _misuse(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> str | None:
    """Wrong arguments are the code's fault, and must not look like a crash of the tool."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    except ValueError:  # Some built-in functions have no signature.
        pass
    return None


def _read_report(report: bytes, wanted: list[str], most: int) -> tuple[str, Any, dict[str, bytes]] | None:
    """None for anything that the worker would not have written."""
    start = report.find(b"\n", 0, most) + 1
    try:
        status, packed, sizes = from_line(report[:start])
        files = {}
        for name in wanted:
            if name in sizes:
                files[name] = report[start : (start := start + max(0, sizes[name]))]
    except (ValueError, TypeError):
        return None
    if start != len(report) or status not in ("ok", "error", *_LIMITS):
        return None
    with contextlib.suppress(ValueError, TypeError):
        return status, unpack(packed), files
    return status, None, files
