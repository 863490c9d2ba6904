"""Play a sample of each part of the full suite, and write the table of docs/results.md.

python -m experiments.results --page docs/results.md --server URL
"""

import argparse
import logging
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from experiments.commands import exiting_on_error, summary_of
from experiments.tables import markdown
from spicegym.benchmarks.evaluation import Evaluation, evaluate
from spicegym.benchmarks.evaluation.suites import SUITES, Entry, weights
from spicegym.benchmarks.evaluation.summary import summarise_suite
from spicegym.disk import atomic_write, explaining_write_failure
from spicegym.errors import InputError
from spicegym.runs.folder import SUMMARY

SUITE = "Suite-Full-v0"
EPISODES = {
    "SPICE-Corpus-v0": 46,
    "Principia-Math-v0": 6,
    "ToolUse-Retail-v0": 3,
    "ToolUse-Calc-v0": 3,
    "ToolUse-Web-v0": 3,
    "ColBench-Backend-v0": 3,
    "ColBench-Frontend-v0": 2,
    "Shop-v0": 4,
    "NanoGPT-Speedrun-v0": 1,
}
"""Few, since a small model often repeats itself until its context is full."""
EXPERT = "expert"
AGENTS = (EXPERT, "SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct")
_OPENING, _CLOSING = "<!-- Written by experiments.results -->", "<!-- Up to here -->"
_WRITTEN = re.compile(f"{_OPENING}.*?{_CLOSING}", re.DOTALL)


def play(entry: Entry, model: str, episodes: int, out: Path) -> Evaluation:
    return evaluate(
        entry.env,
        model,
        env_args=entry.env_args,
        split="test",
        episodes=episodes,
        max_new_tokens=entry.max_new_tokens,
        concurrency=1,  # So that a server with one slot keeps the conversation in its cache.
        out=out,
        resume=True,
    )


def table(out: Path) -> str:
    """From the runs in `out` that have finished."""
    suite, columns = SUITES[SUITE], [_finished(out / agent) for agent in AGENTS]
    counts = {entry.env: (EPISODES[entry.env], entry.episodes) for entry in suite}
    counts[SUITE] = (sum(EPISODES[entry.env] for entry in suite), sum(entry.episodes for entry in suite))
    rows = (
        [f"`{env}`", f"{played} of {whole:,}", *(_cell(column.get(env)) for column in columns)]
        for env, (played, whole) in counts.items()
    )
    return markdown([["Mean reward; cut off / out of turns / errors", "Episodes", *AGENTS], *rows])


def _finished(folder: Path) -> Mapping[str, Evaluation]:
    shares = weights(SUITES[SUITE])
    runs = {env: folder / env for env in shares if (folder / env / SUMMARY).is_file()}
    parts = {env: Evaluation.from_dict(summary_of(run)) for env, run in runs.items()}
    return parts | {SUITE: summarise_suite(parts, shares)} if len(parts) == len(shares) else parts


def _cell(result: Evaluation | None) -> str:
    if result is None:
        return "not measured"
    return f"{result.reward.written('.2f')}; {result.cut_off} / {result.out_of_turns} / {result.errors}"


def _around_table(page: Path) -> list[str]:
    try:
        parts = _WRITTEN.split(page.read_text(encoding="utf-8"))
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {page}: {error}") from None
    if len(parts) != 2:
        raise InputError(f"{page} must mark one place for the table, from {_OPENING} to {_CLOSING}.")
    return parts


def _write(page: Path, text: str) -> None:
    before, after = _around_table(page)
    with explaining_write_failure(page), atomic_write(page) as draft:
        draft.write_text(f"{before}{_OPENING}\n\n{text}\n\n{_CLOSING}{after}", encoding="utf-8")


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/results", help="the same command goes on from here")
    parser.add_argument("--page", type=Path, help="a page to rewrite after each run")
    parser.add_argument("--server", help="the URL that serves the models; without it they run in process")
    parser.add_argument("--only", nargs="+", choices=AGENTS, default=AGENTS, help="the agents to play now")
    options = parser.parse_args(arguments)
    with exiting_on_error():
        if options.page:
            _around_table(options.page)  # A wrong page is reported before the wait.
        for agent in options.only:
            model = f"openai:{agent}@{options.server}" if options.server else f"HuggingFaceTB/{agent}"
            for entry in SUITES[SUITE]:
                print(f"{agent} plays {entry.env}", file=sys.stderr)
                run = options.out / agent / entry.env
                play(entry, EXPERT if agent == EXPERT else model, EPISODES[entry.env], run)
                if options.page:
                    _write(options.page, table(options.out))
        print(table(options.out))


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("spicegym").setLevel(logging.INFO)
    main(sys.argv[1:])
