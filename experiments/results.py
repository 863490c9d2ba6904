"""Evaluate the expert and two small models on a suite, and write the tables of docs/results.md.

python -m experiments.results --page docs/results.md
"""

import argparse
import logging
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from experiments.commands import exiting_on_error, summary_of
from experiments.tables import markdown
from spicegym.benchmarks.evaluation import Evaluation, compare, evaluate
from spicegym.benchmarks.evaluation.suites import SUITES
from spicegym.disk import atomic_write, explaining_write_failure
from spicegym.errors import InputError
from spicegym.intervals import Estimate
from spicegym.runs.folder import SUMMARY

SUITE = "Suite-Mini-v0"
AGENTS = {
    "expert": "expert",
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "SmolLM2-360M": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
_MISSING = "not measured"
_OPENING, _CLOSING = "<!-- Written by experiments.results -->", "<!-- Up to here -->"
_WRITTEN = re.compile(f"{_OPENING}.*?{_CLOSING}", re.DOTALL)


def tables(out: Path) -> str:
    """From the runs in `out` that have finished."""
    results = {
        name: Evaluation.from_dict(summary_of(out / name))
        for name in AGENTS
        if (out / name / SUMMARY).is_file()
    }
    sections = [
        _table("Success", results, lambda result: result.success.written(".0%")),
        _table("Mean reward", results, lambda result: result.reward.written(".2f")),
        _table("Turns / sampled tokens", results, _costs),
        _table("Finished / cut off / out of turns / errors", results, _endings),
    ]
    *_, smaller, larger = AGENTS
    if smaller in results and larger in results:
        change = compare(out / smaller, out / larger).reward
        gain = Estimate(change.difference, change.ci95).written("+.3f")
        sections.append(
            f"Paired by task, {larger} less {smaller} is {gain} in reward, with p = {change.p_value:.2g}."
        )
    return "\n\n".join(sections)


def _table(title: str, results: Mapping[str, Evaluation], cell: Callable[[Evaluation], str]) -> str:
    rows = [[title, *AGENTS]]
    for entry in SUITES[SUITE]:
        cells = (
            cell(results[name].environments[entry.env]) if name in results else _MISSING for name in AGENTS
        )
        rows.append([f"`{entry.env}`", *cells])
    rows.append(["**The suite**", *(cell(results[name]) if name in results else _MISSING for name in AGENTS)])
    return markdown(rows)


def _costs(result: Evaluation) -> str:
    costs = ((result.turns, ".1f"), (result.sampled_tokens, ".0f"))
    return " / ".join(f"{cost.mean:{style}}" if cost else "none" for cost, style in costs)


def _endings(result: Evaluation) -> str:
    return f"{result.finished} / {result.cut_off} / {result.out_of_turns} / {result.errors}"


def _around_tables(page: Path) -> list[str]:
    try:
        parts = _WRITTEN.split(page.read_text(encoding="utf-8"))
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {page}: {error}") from None
    if len(parts) != 2:
        raise InputError(f"{page} must mark one place for the tables, from {_OPENING} to {_CLOSING}.")
    return parts


def _write(page: Path, text: str) -> None:
    before, after = _around_tables(page)
    with explaining_write_failure(page), atomic_write(page) as draft:
        draft.write_text(f"{before}{_OPENING}\n\n{text}\n\n{_CLOSING}{after}", encoding="utf-8")


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/results", help="the same command goes on from here")
    parser.add_argument("--page", type=Path, help="a page to rewrite after each agent")
    parser.add_argument("--only", nargs="+", choices=AGENTS, default=AGENTS, help="the agents to play now")
    options = parser.parse_args(arguments)
    with exiting_on_error():
        if options.page:
            _around_tables(options.page)  # A wrong page is reported before the wait.
        for name in options.only:
            print(f"{name} plays {SUITE}", file=sys.stderr)
            evaluate(SUITE, AGENTS[name], out=options.out / name, resume=True, precision="fp32")
            if options.page:
                _write(options.page, tables(options.out))
        print(tables(options.out))


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("spicegym").setLevel(logging.INFO)
    main(sys.argv[1:])
