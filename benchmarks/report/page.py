"""Putting the page together, and writing it."""

import base64
import functools
import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from spicegym.benchmarks.report import images, table
from spicegym.benchmarks.report.archive import Archive
from spicegym.benchmarks.report.finding import find_runs
from spicegym.benchmarks.report.overview import read_overviews
from spicegym.benchmarks.report.transcripts import Row, Transcripts
from spicegym.disk import explaining_write_failure
from spicegym.errors import InputError

if TYPE_CHECKING:
    from jinja2 import Template

_NAME = "report.html"
_MARK = b'<meta name="generator" content="spicegym">'
# They share one scope, and each uses only those before it.
_SCRIPTS = ("dom", "archive", "csv", "transcript", "episodes", "curves", "trees", "main")


def write_report(*runs: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Write one HTML file about `runs`, and return its path. A folder of runs stands for all of them.

    By default it is report.html: in the folder if one is given, and in the working directory if several are.
    """
    if not runs or not all(isinstance(run, str | os.PathLike) for run in runs):
        raise InputError('Give each run as a folder, as in write_report("runs/a", "runs/b").')
    folders = [Path(run).expanduser() for run in runs]
    found = find_runs(folders)
    target = _default_target(folders) if out is None else _chosen_target(Path(out).expanduser())
    _write_whole(target, _render(found))
    return target.absolute()


def _default_target(folders: list[Path]) -> Path:
    target = folders[0] / _NAME if len(folders) == 1 else Path(_NAME)
    with explaining_write_failure(target):
        if target.exists():
            with target.open("rb") as file:
                if _MARK not in file.read(1000):
                    raise InputError(f"{target} is not one of spicegym's reports. Name another with --out.")
    return target


def _chosen_target(target: Path) -> Path:
    if target.suffix.lower() not in (".html", ".htm") or target.is_dir():
        raise InputError(f"The report cannot be {target}. Give a file's name that ends in .html.")
    return target


def _render(runs: Mapping[str, Path]) -> Iterator[str]:
    overviews, archive = read_overviews(runs), Archive()
    folders = [run.folder for run in overviews]
    listed = [run for run in overviews if not run.in_suite]
    transcripts = Transcripts(folders, archive)
    data = {
        "runs": [
            {"name": run.name, "curves": run.curves, "tree": run.search and run.search.nodes(archive)}
            for run in overviews
        ],
        "results": table.csv_records(listed),
        "columns": Row._fields,
        "rows": transcripts.rows,
    }
    return _template().generate(
        runs=listed,
        extras=table.extra_columns(listed),
        data=data,
        left_out=transcripts.left_out,
        chunks=archive.chunks(),
        images=images.embed(folders, transcripts.attachments),
    )


@functools.cache
def _template() -> "Template":
    import jinja2

    def asset(name: str) -> str:
        return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")

    script = "\n".join(asset(f"{name}.js") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    jinja = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return jinja.from_string(
        asset("page.html"),
        {
            "script": script,
            "script_digest": digest,
            "style": asset("style.css"),
            "figures_of": table.figures_of,
        },
    )


def _write_whole(target: Path, parts: Iterable[str]) -> None:
    """Not through the run's own staging folder, which a run that is still going may be using."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.draft")
        draft.touch()
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. Name another file with --out.") from None
    try:
        with explaining_write_failure(target):
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines(parts)
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
