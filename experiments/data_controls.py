"""Each data recipe beside its control: its funnel, and what a student learns from each.

    python -m experiments.data_controls DATA FOLDER [RECIPE...]

DATA holds math/gsm8k_test_200.jsonl, corpus/xquad_en.json, corpus/squad_dev_36.json and
corpus/calculus_made_easy/: 200 rows of GSM8K's test set, as published; XQuAD's English file; its articles
whole and in the same order, from SQuAD's development set; and the book's chapters as 4.html to 12.html.
Finished runs in FOLDER are skipped, and others resume.
"""

import argparse
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from experiments.commands import add_names, finish, success_gain
from experiments.tables import print_table
from spicegym.agents.curation.pipeline import DATA, FUNNEL, REJECTED
from spicegym.agents.curation.solving import asking
from spicegym.agents.curation.work import Record
from spicegym.benchmarks import evaluate
from spicegym.runs.codec import read_records

WRITER, STUDENT = "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM2-135M-Instruct"
_VETTER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_TRAINING = "steps=25 tasks_per_step=4 group_size=1 eval_episodes=0"
_SEED_PROBLEMS, _SEED_ARTICLES = 100, 24
_PARAGRAPHS, _MORE_PARAGRAPHS = slice(8, 16), slice(16, 24)
"""Of each article. How sure `rewire` must be of a sentence was chosen on the first eight."""
_TOPICS = """Linear equations, Linear inequalities, Straight lines, Parallel and perpendicular lines, Circles,
Parabolas, Direct proportion, Inverse proportion, Tangent lines, Derivatives, Antiderivatives, Exponentials,
Logarithms, Inverse functions, Composite functions, Domains of functions, Absolute values, Square roots,
Arithmetic sequences, Geometric sequences, Perimeter and area, Volumes, Triangles, Uniform motion, Forces,
Kinetic energy, Electric circuits, Gas laws, Temperature scales, Simple interest, Costs and budgets,
Supply and demand, Percentages, Mixtures, Averages, Population growth"""
"""Model-written, at a level that the writer can solve."""


@dataclass(frozen=True)
class HeldOut:
    name: str
    env: str
    tasks: str | None
    max_new_tokens: int


@dataclass(frozen=True)
class Trial:
    input: str
    settings: str
    feeds: str
    """The flag of `spicegym train sft` that takes the data."""
    test: HeldOut
    control: Callable[[list[Record]], list[Record]]
    """From all of the run's records, rows that the method had no part in. The first few are trained on."""
    columns: str = ""
    """Where the data's are not the usual ones."""


def _unfiltered(records: list[Record]) -> list[Record]:
    return _shuffled({"question": r["question"], "answer": r["answer"]} for r in records if "votes" in r)


def _first_solutions(records: list[Record]) -> list[Record]:
    return _shuffled(_trace(r["question"], r["solutions"][0]) for r in records if "solutions" in r)


def _first_votes(records: list[Record]) -> list[Record]:
    answered = (record for record in records if any(record.get("votes", ())))
    return _shuffled({"question": r["question"], "answer": next(filter(None, r["votes"]))} for r in answered)


def _whole_traces(records: list[Record]) -> list[Record]:
    return _shuffled(_trace(r["question"], r["trace"]) for r in records if "teacher_answer" in r)


def _first_proposals(records: list[Record]) -> list[Record]:
    firsts = ((r["source_text"], (r.get("refused") or [r])[0]) for r in records)
    return _shuffled(
        {"source_text": passage, "question": first["question"], "answer": first["answer"]}
        for passage, first in firsts
        if "question" in first
    )


def _best_raw(records: list[Record]) -> list[Record]:
    scored = (record for record in records if "quality" in record)
    ranked = sorted(
        scored, key=lambda r: -float(r["original_quality" if "original_quality" in r else "quality"])
    )
    return [{"document": r["document"], "text": r.get("original", r["text"])} for r in ranked]


def _trace(question: str, response: str) -> Record:
    return {"question": question, "prompt": asking(question), "response": response}


def _shuffled(rows: Iterable[Record]) -> list[Record]:
    listed = list(rows)
    return Random(0).sample(listed, len(listed))


_GSM8K = HeldOut("gsm8k", "Principia-Math-v0", "test_problems.jsonl", 112)
_OBJECTS = HeldOut("objects", "Principia-Math-v0", None, 64)
_XQUAD = HeldOut("xquad", "SPICE-Corpus-v0", "test_articles.json", 16)
TRIALS = {
    "cot-self-instruct": Trial(
        "problems.jsonl", "per_input=4 samples=3 max_new_tokens=192", "--arg=tasks", _GSM8K, _unfiltered),
    "natural-reasoning": Trial(
        "calculus", "per_input=3 passage_words=100 samples=2 checks=2 max_new_tokens=160", "--set=traces",
        _OBJECTS, _first_solutions),
    "principia": Trial(
        "topics.txt",
        f"per_input=36 types=equation,inequality judge={_VETTER} samples=3 max_new_tokens=192",
        "--arg=tasks", _OBJECTS, _first_votes),
    "natural-thoughts": Trial(
        "problems.jsonl", f"per_input=6 student={STUDENT} max_new_tokens=192", "--set=traces", _GSM8K,
        _whole_traces),
    "autodata": Trial(
        "more_excerpts.json", "limit=600 passage_words=70 rounds=2 max_new_tokens=64", "--arg=tasks", _XQUAD,
        _first_proposals, "passage=source_text"),
    "rewire": Trial(
        "excerpts.json", "passage_words=70 raw_share=0.2 rewritten_share=0.2 max_new_tokens=160",
        "--arg=corpus", _XQUAD, _best_raw),
}  # fmt: skip


def prepare(data: Path, folder: Path) -> None:
    """The inputs, and test sets that share no problem or article with them."""
    (folder / "calculus").mkdir(parents=True, exist_ok=True)
    problems = (data / "math/gsm8k_test_200.jsonl").read_bytes().splitlines(keepends=True)
    articles, whole = (
        json.loads((data / f"corpus/{name}.json").read_bytes())["data"]
        for name in ("xquad_en", "squad_dev_36")
    )
    excerpts, more = (
        [own | {"paragraphs": own["paragraphs"][part]} for own in whole[:_SEED_ARTICLES]]
        for part in (_PARAGRAPHS, _MORE_PARAGRAPHS)
    )
    more = [own | {"title": f"{own['title']}, continued"} for own in more]
    files = {
        "problems.jsonl": b"".join(problems[:_SEED_PROBLEMS]),
        "test_problems.jsonl": b"".join(problems[_SEED_PROBLEMS:]),
        "excerpts.json": json.dumps({"data": excerpts}).encode(),
        "more_excerpts.json": json.dumps({"data": excerpts + more}).encode(),
        "test_articles.json": json.dumps({"data": articles[_SEED_ARTICLES:]}).encode(),
        "topics.txt": _TOPICS.replace(",\n", ", ").replace(", ", "\n").encode(),
    }
    # The first three chapters have hardly a calculation.
    chapters = (data / f"corpus/calculus_made_easy/{number}.html" for number in range(4, 13))
    for name, content in (files | {f"calculus/{path.name}": path.read_bytes() for path in chapters}).items():
        (folder / name).write_bytes(content)


def make(folder: Path, recipe: str) -> dict[str, Any]:
    """Run the recipe, and return its funnel."""
    trial, out = TRIALS[recipe], folder / recipe / "data"
    tests = [f"--set=decontaminate={folder / trial.test.tasks}"] if trial.test.tasks else []
    command = "data", recipe, f"--model={WRITER}", f"--input={folder / trial.input}", *tests
    finish(out, *command, settings=trial.settings.split(), last_file=FUNNEL)
    return dict(json.loads((out / FUNNEL).read_text()))


def against_control(folder: Path, recipe: str, kept: int) -> list[str]:
    """Held-out success at the start, after the control and after the recipe's data, and the last gain."""
    trial, out = TRIALS[recipe], folder / recipe
    records = [record for name in (DATA, REJECTED) for record, _ in read_records(out / "data" / name)]
    rows = trial.control(sorted(records, key=lambda record: record["id"]))[:kept]
    (out / "control.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    cells = [_success(folder, trial.test, STUDENT, folder / f"start-{trial.test.name}")]
    columns = [f"--arg=columns={trial.columns}"] if trial.columns else []
    for arm, file in {"control": out / "control.jsonl", "method": out / "data" / DATA}.items():
        feed = f"--env={trial.test.env}", "--arg=split=all", f"{trial.feeds}={file}", *columns
        finish(out / arm, "train", "sft", f"--model={STUDENT}", *feed, settings=_TRAINING.split())
        cells.append(_success(folder, trial.test, str(out / arm / "model"), out / f"{arm}-eval"))
    return [*cells, success_gain(out / "control-eval", out / "method-eval").written("+.0%")]


def _success(folder: Path, test: HeldOut, model: str, out: Path) -> str:
    arguments = {"tasks": str(folder / test.tasks)} if test.tasks else {}
    result = evaluate(
        test.env, model, env_args=arguments, out=out, resume=True, max_new_tokens=test.max_new_tokens
    )
    return result.success.written(".0%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    add_names(parser, "recipe", TRIALS)
    options = parser.parse_args()
    prepare(options.data, folder := options.folder.absolute())
    funnels = [["Recipe", "Generated", "Rejected", "Kept"]]
    results = [["Recipe", "Untrained", "Control", "Its data", "Difference"]]
    for recipe in options.names:
        funnel = make(folder, recipe)
        rejected = ", ".join(f"`{stage}` {count}" for stage, count in funnel["rejected"].items())
        funnels.append([f"`{recipe}`", funnel["generated"], rejected, funnel["kept"]])
        if funnel["kept"]:
            results.append([f"`{recipe}`", *against_control(folder, recipe, funnel["kept"])])
    print_table(funnels)
    print()
    print_table(results)


if __name__ == "__main__":
    main()
