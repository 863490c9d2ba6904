"""The `spicegym` command. It parses arguments and prints; Python does the rest."""

import logging
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any, TextIO

from spicegym.errors import InputError, SpicegymError


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar swaps the stream to keep itself at the bottom.
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(f"{prefix}{record.getMessage()}", file=sys.stderr, flush=True)


class _WithoutColours:
    """Gymnasium and transformers colour their warnings, wherever those go."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(re.sub(r"\x1b\[[\d;]*m", "", text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main() -> None:
    """Exits 2 on bad input, 1 on a failure of the machine or a service, and 130 on Ctrl-C."""
    tune_process()
    if not sys.stderr.isatty():
        sys.stderr = _WithoutColours(sys.stderr)
    from spicegym.cli.commands import app
    from spicegym.concurrency import interrupt_on_sigterm
    from spicegym.progress import is_follower

    log = logging.getLogger("spicegym")
    log.handlers, log.propagate = [_StandardError()], False
    log.setLevel(logging.ERROR if is_follower() else logging.INFO)
    # A scheduler's stop signal, like Ctrl-C, must let a run stop its servers and drop its files.
    interrupt_on_sigterm()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.path.append("")  # So that `module:Class` finds a module in this directory, as `python -m` does.
    try:
        app(prog_name="spicegym")
    except SpicegymError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


_NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"


def tune_process() -> None:
    """Settings that libraries read only as a process starts."""
    # torch's threads spin while they wait, which is several times slower when another program needs a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # glibc's cache of small blocks keeps freed tensors from merging, which about doubles a pass's memory.
    if _is_training_command() and platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        variables = os.environ | {"GLIBC_TUNABLES": _NO_THREAD_CACHE}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], variables)


def _is_training_command() -> bool:
    """False inside another program, which must not be started over."""
    program, *arguments = sys.argv
    is_ours = Path(program).name == "spicegym" or Path(program) == Path(__file__).with_name("__main__.py")
    return is_ours and arguments[:1] == ["train"] and sys.orig_argv[-len(arguments) :] == arguments
