"""Runs in the sandbox after the harness, with references only. Apart, it does not slow each submission."""

import signal
import sys
import types
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spicegym.envs.colbench.backend.harness import FILE, attempt, prepare

_QUICK_SECONDS = 0.05
_CLOCKS = ("time", "time_ns", "perf_counter", "monotonic", "process_time")
_DATES = ("datetime.now", "datetime.utcnow", "datetime.today", "date.today")
_CHANCES = ("Random.random", "Random.getrandbits", "urandom")
# Libraries call these with harmless arguments, which a profiler cannot see.
_DIRECT_ONLY = ("localtime", "gmtime", "ctime", "asctime", "strftime", "id", "getpid")


class Stop(BaseException):
    pass


def quickly(source: str, name: str, calls: list[str]) -> list[tuple[str, Any]] | None:
    """Every call of a reference that can leave no trace in this process. None if it needs more care."""
    signal.signal(signal.SIGPROF, _give_up)
    signal.setitimer(signal.ITIMER_PROF, _QUICK_SECONDS)
    try:
        program = prepare(source)
        return [attempt(program, name, call) for call in calls]
    except (Stop, SyntaxError):
        return None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def watched(program: types.CodeType, name: str, call: str) -> tuple[str, Any]:
    """A call that reads a clock or draws a number varies, though two runs may agree by luck, or for now."""
    seen: list[str] = []

    def watch(frame: types.FrameType, event: str, function: Any) -> None:
        called = getattr(function, "__qualname__", "") if event == "c_call" else ""
        is_direct = called in _DIRECT_ONLY and frame.f_code.co_filename == FILE
        if (is_direct or called in (*_CLOCKS, *_DATES, *_CHANCES)) and not _is_importing(frame):
            seen.append(called)
            raise Stop

    drawn = _numpy_draws()
    sys.setprofile(watch)
    try:
        ending = attempt(program, name, call)
    except Stop:
        return "varies", None
    finally:
        sys.setprofile(None)
    return ("varies", None) if seen or _numpy_draws() != drawn else ending


def _numpy_draws() -> object:
    """The state of numpy's generator, which pandas and scipy also draw from, out of a profiler's sight."""
    if "numpy" not in sys.modules:
        return None
    _, key, *position = sys.modules["numpy"].random.get_state()
    return key.tobytes(), position


def _give_up(*_: object) -> None:
    raise Stop


def _is_importing(frame: types.FrameType | None) -> bool:
    while frame is not None and "importlib" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None
