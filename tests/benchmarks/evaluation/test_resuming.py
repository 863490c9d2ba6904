import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import spicegym
import support
from spicegym import InfrastructureError, InputError
from spicegym.benchmarks import evaluate
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.model import Model
from support import Letters

KILLED = """
import os, signal
from spicegym.benchmarks import evaluate

calls = 0

def agent(messages):
    global calls
    if (calls := calls + 1) == 8:
        os.kill(os.getpid(), signal.SIGKILL)
    return "a1"

evaluate("support:Letters", agent, out={run!r}, concurrency=1)
"""


def counting(calls, answers=99, reply="a1"):
    def agent(messages):
        if len(calls) == answers:
            raise OSError("down")
        calls.append(messages)
        return reply

    return agent


def test_a_killed_run_pays_for_no_reply_twice(run, tmp_path, records):
    program = [sys.executable, "-c", KILLED.format(run=str(run))]
    assert subprocess.run(program, cwd=Path(support.__file__).parent).returncode == -signal.SIGKILL
    assert len(records(run)) == 3  # The fourth has had one of its two replies.
    for name in ("episodes.jsonl", "replies.jsonl"):
        with (run / name).open("a") as log:
            log.write('{"group": "eval-')
    calls = []
    result = evaluate("support:Letters", counting(calls), out=run, resume=True)
    assert len(calls) == 12 - 7
    assert result == evaluate("support:Letters", counting([]), out=tmp_path / "whole")
    assert records(run) == records(tmp_path / "whole")
    assert len([json.loads(line) for line in (run / "replies.jsonl").read_text().splitlines()]) == 12


def test_resuming_plays_the_errors_again_and_then_nothing(run, records):
    calls = []
    first = evaluate(Letters, counting(calls, answers=9), out=run, concurrency=1, retries=0)
    assert (first.scored, first.errors) == (4, 2)
    for _ in range(2):
        result = evaluate(Letters, counting(calls), out=run, resume=True)
        assert (result.scored, result.errors, len(calls), len(records(run))) == (6, 0, 12, 6)
    assert json.loads((run / "summary.json").read_text()) == result.as_dict()


def test_a_retry_reuses_the_replies_that_it_has():
    failures, calls = iter([OSError("lost")] * 2), []

    class Flaky(Letters):
        def respond(self, action):
            if self.turns and (failure := next(failures, None)):
                raise failure
            return super().respond(action)

    assert evaluate(Flaky, counting(calls)).scored == 6 and len(calls) == 12


def test_a_resumed_model_extends_the_very_ids_that_it_sampled(tiny, run, records):
    """Its random bytes would become other ids if their text were tokenised again."""
    settings = {"episodes": 2, "temperature": 1, "max_new_tokens": 8, "precision": "fp32", "out": run}
    result, whole = evaluate(Letters, tiny(), **settings), records(run)
    (run / "episodes.jsonl").unlink()
    replies = (run / "replies.jsonl").read_text().splitlines(keepends=True)
    (run / "replies.jsonl").write_text("".join(r for r in replies if not json.loads(r)["tokens"]["shared"]))
    assert evaluate(Letters, tiny(), resume=True, **settings) == result and records(run) == whole


class Judged(Letters):
    def __init__(self, judge: ModelSource | None = None, **base):
        super().__init__(**base)
        self.judge = load_shared(judge)

    async def respond(self, action):
        self.turns += 1
        self.score += float((await self.judge.ask(action, self.turns)).text)
        return spicegym.Outcome(self.score, "Again.", done=self.turns == 2)


@pytest.mark.parametrize(
    ("answers", "first", "then"), [(1, ["0.25"], ["0.5"]), (2, ["0.125", "unsure"], ["0.25", "0.5"])]
)
def test_a_judges_replies_are_kept_unless_they_fail_the_episode(run, answers, first, then):
    calls, verdicts = [], iter(first + then)
    settings = {"env_args": {"judge": lambda _: next(verdicts)}, "episodes": 1, "out": run, "retries": 0}
    with pytest.raises(InfrastructureError):
        evaluate(Judged, counting(calls, answers), **settings)
    assert evaluate(Judged, counting(calls), resume=True, **settings).mean_reward == 0.75 and len(calls) == 2


def test_an_environment_may_use_its_own_model_as_it_likes():
    class Strict(Model):
        name, price = "strict", 0.25

        async def reply(self, request):
            return spicegym.model.Reply("0.25")

    class Eager(Judged):
        def __init__(self, judge: Model | None = None):
            super().__init__(judge)
            assert float(spicegym.concurrency.run_sync(judge.ask("Ready?", 0)).text) == judge.price

    assert evaluate(Eager, "expert", env_args={"judge": Strict()}, episodes=1).mean_reward == 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": support.parrot}, "model = 'expert', so it cannot resume with 'parrot'"),
        ({"seed": 1}, "seed = 0"),
        ({"samples": 2}, "samples = 1"),
        ({"episodes": 3}, "episodes = 6"),
        ({"system_prompt": "Hi"}, "system_prompt = None"),
        ({"env_args": {"max_turns": 1}}, "the argument max_turns = unset"),
        ({"out": None}, "needs --out"),
    ],
)
def test_a_run_resumes_only_as_it_began(run, change, message):
    evaluate(Letters, "expert", out=run)
    before = {path: path.read_bytes() for path in run.iterdir()}
    with pytest.raises(InputError, match=message):
        evaluate(Letters, **{"model": "expert", "out": run, "resume": True, **change})
    assert {path: path.read_bytes() for path in run.iterdir()} == before


def test_a_run_resumes_from_any_directory_but_not_on_edited_tasks(tasks, run, monkeypatch):
    monkeypatch.chdir(run.parent)
    result = evaluate("SPICE-Corpus-v0", "expert", env_args={"tasks": "tasks.csv"}, out="run")
    monkeypatch.chdir(run)
    for name in ("expert", "SPICE-Corpus-v0"):
        Path(name).mkdir()
    assert evaluate("SPICE-Corpus-v0", "expert", env_args=tasks, out=".", resume=True) == result
    tasks["tasks"].write_text(tasks["tasks"].read_text().replace("Say", "Write"))
    with pytest.raises(InputError, match=r"tasks\.csv has changed"):
        evaluate("SPICE-Corpus-v0", "expert", env_args=tasks, out=".", resume=True)


def test_a_run_with_nothing_to_keep_frees_its_folder(run):
    with pytest.raises(InfrastructureError):
        evaluate(Letters, counting([], answers=0), out=run, retries=0)
    assert evaluate(Letters, "expert", out=run).scored == 6


def test_an_old_runs_errors_can_be_played_again(old_run):
    def half(messages):
        assert messages[0]["content"].startswith("Task 3")
        return "a1"

    result = evaluate("support:Letters", half, episodes=4, out=old_run, resume=True)
    assert (result.scored, result.mean_reward) == (4, 0.5)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: ["{oops\n", *lines], "line 1 is damaged .not valid JSON"),
        (lambda lines: [*lines, "[]\n"], "line 7 is damaged .not a JSON object"),
        (lambda lines: [*lines, lines[0]], "line 7: the episode 'eval-0' is there twice"),
    ],
)
def test_a_damaged_log_is_named_and_left_alone(run, damage, message):
    evaluate(Letters, "expert", out=run)
    log = run / "episodes.jsonl"
    log.write_text(text := "".join(damage(log.read_text().splitlines(keepends=True))))
    with pytest.raises(InputError, match=message):
        evaluate(Letters, "expert", out=run, resume=True)
    assert log.read_text() == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_logs_that_an_editor_saved_resume_like_clean_ones(run, encoding):
    calls = []
    evaluate(Letters, counting(calls, answers=9), out=run, concurrency=1, retries=0)
    for log in run.glob("*.jsonl"):
        log.write_text("\n" + log.read_text().rstrip(), encoding=encoding, newline="\r\n")
    for answers in (10, 12):
        result = evaluate(Letters, counting(calls, answers), out=run, resume=True, concurrency=1, retries=0)
    assert (result.scored, len(calls)) == (6, 12)
