"""The process in which the code runs. The code can rewrite all of this, so nothing here enforces anything."""

import _thread
import ast
import builtins
import contextlib
import errno
import linecache
import os
import signal
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

from spicegym.containers.inside.plain import check_depth, from_line, pack, to_line, unpack
from spicegym.containers.inside.wire import Settings

_LIMIT_OF_ERRNO = {
    errno.ENOMEM: "memory",
    errno.EAGAIN: "processes",
    errno.ENOSPC: "disk",
    errno.EFBIG: "disk",
}
# Threads and torch say it only in words.
_LIMIT_OF_WORDS = {"can't start new thread": "processes", "can't allocate memory": "memory"}


class ToolError(Exception):
    """A tool refused a call."""

    __module__ = "builtins"


class Worker:
    def __init__(self, settings: Settings, *, inbox: int, calls: int, report: int) -> None:
        self._settings, self._calls, self._report = settings, calls, report
        self._inbox = open(inbox, "rb")  # noqa: SIM115
        self._pid, self._folder = os.getpid(), os.getcwd()
        self._talking = _thread.allocate_lock()
        self._runs = 0
        sys.modules["__main__"] = types.ModuleType("__main__")
        self._globals = vars(sys.modules["__main__"])
        sys.path.insert(0, self._folder)
        vars(builtins)["ToolError"] = ToolError

    def serve(self) -> None:
        # Held between runs, so that a thread left over cannot take the next request for its tool's reply.
        self._talking.acquire()
        while line := self._inbox.readline():
            request = from_line(line)
            contents = [self._inbox.read(size) for size in request["files"].values()]
            self._talking.release()
            status, value = self._run(request, contents)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            if os.getpid() != self._pid:  # A fork that ran on to the end of the code.
                os._exit(status != "ok")
            self._talking.acquire()
            files = self._fetch(request["fetch"])
            _write(self._report, to_line([status, value, {name: len(data) for name, data in files.items()}]))
            for data in files.values():
                _write(self._report, data)
            del request, contents, files
            os.kill(self._pid, signal.SIGSTOP)

    def _run(self, request: dict[str, Any], contents: list[bytes]) -> tuple[str, Any]:
        self._runs += 1
        try:
            for name, data in zip(request["files"], contents, strict=True):
                os.makedirs(os.path.dirname(path := f"{self._folder}/{name}"), exist_ok=True)
                with open(path, "wb") as file:
                    file.write(data)
            sys.path_importer_cache.pop(self._folder, None)  # Its list of modules may be stale.
            self._globals.update(unpack(request["variables"]))
            self._globals.update({name: self._tool(name) for name in request["tools"]})
            name = "<code>" if self._runs == 1 else f"<code {self._runs}>"
            return "ok", self._packed(_execute(request["code"], name, self._globals))
        except SystemExit as error:
            if os.getpid() != self._pid and isinstance(error.code, int):
                os._exit(error.code & 0xFF)
            if error.code in (None, 0):
                return "ok", None
            _write(2, f"SystemExit: {error.code}\n".encode(errors="replace"))
            return "error", None
        except BaseException as error:
            with contextlib.suppress(Exception):
                _write(2, _describe(error).encode(errors="replace"))
            return _status_of(error), None

    def _packed(self, value: object) -> Any:
        with contextlib.suppress(Exception):
            packed = pack(value)
            if len(to_line(packed)) <= self._settings.message_size:
                return packed
        return None

    def _tool(self, name: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if os.getpid() != self._pid:
                raise RuntimeError("a child process cannot call tools")
            line = to_line([name, args, kwargs])
            if len(line) > self._settings.message_size:
                raise ValueError(f"the arguments of {name}() are too large")
            check_depth(from_line(line))
            with self._talking:
                _write(self._calls, line)
                outcome, content = from_line(self._inbox.readline())
            if outcome == "return":
                return content
            raise (TypeError if outcome == "misuse" else ToolError)(content)

        call.__name__ = call.__qualname__ = name
        return call

    def _fetch(self, names: list[str]) -> dict[str, bytes]:
        files, room = {}, self._settings.disk
        for name in names:
            path = f"{self._folder}/{name}"
            with contextlib.suppress(OSError):
                if os.path.isfile(path) and (size := os.path.getsize(path)) <= room:
                    with open(path, "rb") as file:
                        files[name] = file.read(size)
                    room -= size
        return files


def _execute(code: str, name: str, names: dict[str, Any]) -> object:
    """Run the code, and return the value of its last line if that is an expression."""
    linecache.cache[name] = (len(code), None, [f"{line}\n" for line in code.split("\n")], name)
    tree = compile(code, name, "exec", ast.PyCF_ONLY_AST)
    assert isinstance(tree, ast.Module)
    last = None
    if tree.body and isinstance(ending := tree.body[-1], ast.Expr):
        last = compile(ast.Expression(ending.value), name, "eval")
        tree.body.pop()
    exec(compile(tree, name, "exec"), names)
    return eval(last, names) if last else None


def _describe(error: BaseException) -> str:
    """The traceback, without the sandbox's own frames."""
    whole = traceback.TracebackException.from_exception(error)
    parts = [whole]
    while parts:
        part = parts.pop()
        part.stack[:] = [frame for frame in part.stack if frame.filename != _execute.__code__.co_filename]
        parts += filter(None, (part.__cause__, part.__context__))
    return "".join(whole.format())


def _status_of(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "memory"
    if isinstance(error, OSError):
        return _LIMIT_OF_ERRNO.get(error.errno or 0, "error")
    words = str(error) if type(error) is RuntimeError else ""
    return next((limit for sign, limit in _LIMIT_OF_WORDS.items() if sign in words), "error")


def _write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def warm_up() -> None:
    """Do once, before any fork, the imports and set-up that a first run would need."""
    try:
        _execute("1 / 0", "<warm-up>", {})
    except ZeroDivisionError as error:
        _describe(error)
    linecache.clearcache()
