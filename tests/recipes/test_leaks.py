"""No model is scored on what it was trained on, and no run goes on with other tasks than it began with."""

import json
import shutil
from pathlib import Path

import pytest

from experiments.data_simulation import scripted
from spicegym import InputError, Outcome, TextEnv
from spicegym.agents import SFT, Runner
from spicegym.benchmarks import evaluate
from spicegym.benchmarks.evaluation import suites
from spicegym.corpus import open_corpus
from spicegym.envs.spice.sources import ARTICLES
from spicegym.llm import load
from spicegym.recipes import make_data, train

SPICE, BRIEF = "SPICE-Corpus-v0", {"max_new_tokens": 1}
SMALL = {"steps": 1, "group_size": 1, "tasks_per_step": 2, "eval_episodes": 0, **BRIEF}


def questions(path, word="old", last="7"):
    rows = [{"question": f"What is {word} {n}?", "answer": "7" if n else last} for n in range(10)]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def corpus(path):
    path.mkdir()
    for name in ("pi.md", "chess.md", "tango.md"):
        shutil.copy(ARTICLES / name, path)
    return path


class Own(TextEnv):
    """It has no test side, and keeps its tasks where no argument tells."""

    answers = ("a", "b", "c", "d")
    num_tasks = 4

    def begin(self, task):
        self.hidden = self.answers[task]
        return f"Letter {task}?"

    def respond(self, action):
        return Outcome(action == self.hidden)

    def expert_action(self):
        return self.hidden


def refused(*arguments, **options):
    with pytest.raises(InputError, match=r"was trained on \d+ of these .* allow_trained_tasks"):
        evaluate(*arguments, **options)


def test_a_model_is_not_scored_on_its_training_tasks_wherever_either_has_gone(tiny, tmp_path):
    tasks = {"tasks": questions(tmp_path / "q.jsonl")}
    first = train("sft", model=tiny(), env_args=tasks, out=tmp_path / "a", **SMALL)
    moved = shutil.move(first.model, tmp_path / "moved")
    shutil.rmtree(first.path)
    further = train(
        "sft", env="Shop-v0", model=moved, out=tmp_path / "b", lora_rank=2, save_adapter=True, **SMALL
    )
    rows = (f"what is  OLD {n}?,8\n" for n in reversed(range(10)))
    (copy := tmp_path / "renamed.csv").write_text("question,answer\n" + "".join(rows))
    for model in (moved, further.model, load(moved)):
        refused(SPICE, model, env_args=tasks, out=tmp_path / "never")
    refused(SPICE, moved, env_args={"tasks": copy}, split="all")
    refused("Principia-Math-v0", moved, env_args=tasks)
    refused(SPICE, tiny(), env_args=tasks, aggregate="aggregator", aggregator=str(moved))
    assert not (tmp_path / "never").exists()
    by_name = [{"split": "test"}, {"split": "train"}, {"allow_trained_tasks": True}]
    held_out, trained, both = (
        evaluate(SPICE, moved, env_args=tasks, **BRIEF, **way).tasks for way in by_name
    )
    assert held_out + trained == both == 10
    assert evaluate(SPICE, moved, env_args={"tasks": questions(copy.with_suffix(".jsonl"), "new")}, **BRIEF)


def test_fitting_a_single_task_can_be_checked_and_is_called_what_it_is(tiny, tmp_path, caplog):
    (file := tmp_path / "one.jsonl").write_text(
        json.dumps({"question": "What is 6 times 7?", "answer": "42"})
    )
    model = load(tiny())
    with Runner(SPICE, "expert", env_args={"tasks": file}) as runner:
        SFT(model).step(runner.collect(1))
    assert evaluate(SPICE, model, env_args={"tasks": file}, **BRIEF).tasks == 1
    assert "no held-out score" in caplog.text


def test_a_loop_of_ones_own_on_a_corpus_is_remembered_too(tiny, tmp_path, monkeypatch):
    model, documents = load(tiny()), corpus(tmp_path / "docs")
    with Runner(SPICE, "expert", env_args={"corpus": documents}) as runner:
        SFT(model).step(runner.collect(runner.num_tasks))
    model.save(tmp_path / "model")
    refused(
        SPICE, tmp_path / "model", env_args={"corpus": shutil.copytree(documents, tmp_path / "copy")}, seed=5
    )
    monkeypatch.setitem(
        suites.SUITES, "Suite-Own-v0", [suites.Entry("a", SPICE, 2, 1, {"corpus": documents})]
    )
    refused("Suite-Own-v0", tmp_path / "model")


def test_a_runs_own_result_leaves_out_the_tasks_that_it_trained_on(tiny, tmp_path, caplog):
    settings = SMALL | {"env": Own, "model": tiny(), "eval_episodes": 4}
    run = train("sft", out=tmp_path / "a", **settings)
    assert [result.tasks for result in run.evaluations.values()] == [4, 2] and "left out" in caplog.text
    # What the first step saw is still known after resuming.
    assert (
        len(
            Path(train("sft", env=Own, out=run.path, resume=True, steps=2).model, "trained_on.txt")
            .read_text()
            .split()
        )
        == 4
    )
    named = train("sft", out=tmp_path / "b", allow_trained_tasks=True, **settings | {"model": run.model})
    assert named.evaluations["after"].tasks == 4


def test_a_model_of_format_1_is_known_by_its_runs_log(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "format_1/train", tmp_path / "run")
    refused("Shop-v0", run / "model", split="all")


def test_no_run_resumes_on_one_edited_answer(tiny, tmp_path):
    tasks = questions(tmp_path / "q.jsonl")
    runs = [
        lambda: train(
            "sft", model=tiny(), env_args={"tasks": tasks}, out=tmp_path / "a", resume=True, **SMALL
        ),
        lambda: evaluate("Mix-v0", "expert", env_args=mix, episodes=2, out=tmp_path / "b", resume=True),
        lambda: make_data("cot-self-instruct", **data, out=tmp_path / "c", resume=True),
    ]
    mix = {"envs": {"own": {"env": SPICE, "env_args": {"tasks": tasks}}}}
    data = {"model": scripted, "input": tasks, "limit": 2, "filter": "none", "similarity": 1}
    for run in runs:
        run()
        questions(tasks, last="8")
        with pytest.raises(InputError, match=r"q\.jsonl has changed"):
            run()
        questions(tasks)
        run()


def test_every_run_resumes_on_a_moved_file_but_not_on_another(tiny, tmp_path):
    def runs(tasks):
        same = {"env_args": {"tasks": tasks}, "resume": True}
        yield lambda: train("sft", model=tiny(), out=tmp_path / "a", **same, **SMALL)
        yield lambda: evaluate(SPICE, "expert", episodes=2, out=tmp_path / "b", **same)
        data = {"model": lambda _: "7", "input": tasks, "limit": 1, "similarity": 1}
        yield lambda: make_data("natural-thoughts", **data, out=tmp_path / "c", resume=True)

    for run in runs(first := questions(tmp_path / "first.jsonl")):
        run()
    for run in runs(first.rename(tmp_path / "moved.jsonl")):
        run()
    for run in runs(questions(tmp_path / "other.jsonl", last="8")):
        with pytest.raises(InputError, match=r"other\.jsonl has changed"):
            run()


def test_runs_inside_a_corpus_are_no_part_of_it(tiny, tmp_path):
    arguments = {"corpus": (notes := corpus(tmp_path / "notes"))}
    run = train("grpo", model=tiny(), env_args=arguments, out=notes / "runs/a", **SMALL | {"group_size": 2})
    evaluate(
        SPICE, run.model, env_args=arguments | {"split": "test"}, out=notes / "runs/b", episodes=1, **BRIEF
    )
    train("grpo", out=run.path, resume=True, steps=2)
    assert {each.document for each in open_corpus(notes).passages("all")} == {"pi.md", "chess.md", "tango.md"}


def test_no_run_resumes_on_an_edited_corpus_or_model(tiny, tmp_path):
    documents, model = corpus(tmp_path / "docs"), shutil.copytree(tiny(), tmp_path / "model")

    def run():
        evaluate(
            SPICE,
            model,
            env_args={"corpus": documents},
            episodes=1,
            out=model / "run",
            resume=True,
            **BRIEF,
        )

    run()
    for file, said in ((documents / "pi.md", "docs"), (model / "model.safetensors", "model")):
        content = file.read_bytes()
        file.write_bytes(content[:-2] + b"!\n")
        with pytest.raises(InputError, match=f"{said} has changed"):
            run()
        file.write_bytes(content)
        run()


def test_no_run_resumes_once_an_environments_own_tasks_have_changed(tiny, tmp_path, monkeypatch):
    runs = [
        lambda: train("sft", env=Own, model=tiny(), out=tmp_path / "a", resume=True, **SMALL),
        lambda: evaluate(Own, "expert", out=tmp_path / "b", resume=True),
    ]
    for run in runs:
        run()
    monkeypatch.setattr(Own, "answers", ("a", "b", "c", "e"))
    for run in runs:
        with pytest.raises(InputError, match=r"A task of .*Own has changed"):
            run()


def test_a_task_written_from_a_test_question_is_contaminated(tmp_path):
    seeds = questions(tmp_path / "q.jsonl", "the number that comes after")
    options = {"model": scripted, "input": seeds, "limit": 2, "filter": "none", "similarity": 1}
    run = make_data("cot-self-instruct", **options, decontaminate=str(seeds), out=tmp_path / "a")
    assert run.funnel["rejected"] == {"contaminated": 2}
