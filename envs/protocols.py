"""What the benchmarks share that can be played as their authors do."""

import functools
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from spicegym.arguments import check_choice
from spicegym.episode import Episode, clusters_of
from spicegym.errors import InputError
from spicegym.intervals import Estimate, interval
from spicegym.llm.specs import FunctionModel
from spicegym.model import Model
from spicegym.tasks.files import MAX_FILE, File, decode, find_files, open_bytes, too_large
from spicegym.tasks.reader import Source, source_name

PROTOCOLS = ("strict", "published")
_log = logging.getLogger("spicegym")


class Recording(FunctionModel):
    """It repeats what a transcript holds, whatever it is asked."""


def is_published(protocol: str, tasks: object) -> bool:
    if check_choice("protocol", protocol, PROTOCOLS) == "published" and tasks is None:
        raise InputError('protocol="published" plays the benchmark\'s own tasks. Pass them as tasks=.')
    return protocol == "published"


def verdicts(published: float, strict: float | None) -> dict[str, Any]:
    """For `info`. `strict` is None where those rules cannot judge."""
    known = {} if strict is None else {"strict": float(strict)}
    return {"published": float(published), **known, "figures_from": "protocols"}


def figures(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    found = {}
    for protocol in reversed(PROTOCOLS):
        if judged := [episode for episode in episodes if protocol in episode.info]:
            values = [episode.info[protocol] for episode in judged]
            found[protocol] = Estimate(fmean(values), interval(values, clusters_of(judged)))
    return found


def warn_of_stand_ins(argument: str, role: Model | None, has_prompts: bool, to_get_them: str) -> None:
    """`role` is the model that `argument` gave, to play the user."""
    if role is None:
        warn_once(f"Rules play the user, so this is no published score. Pass {argument}=MODEL.")
    elif not (has_prompts or isinstance(role, Recording)):
        warn_once(f"The prompts are spicegym's own, and not the benchmark's. {to_get_them}")


@functools.cache
def warn_once(message: str) -> None:
    _log.warning(message)


def file_at(source: Source) -> File:
    """Its stamp is part of its identity, so a file that changes is read again."""
    path = Path(source_name(source)).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is missing, or is not a file.")
    return find_files(str(path.resolve()), Counter())[0]


def text_of(file: File) -> str:
    with open_bytes(file) as stream:
        text = decode(stream, file.path).read(MAX_FILE + 1) if file.size <= MAX_FILE else None
    if text is None or len(text) > MAX_FILE:
        raise InputError(too_large(file.path, "file", MAX_FILE, "Use a smaller one."))
    return text
