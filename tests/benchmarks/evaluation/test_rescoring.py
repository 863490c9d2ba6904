import pytest

import spicegym
from spicegym import InputError
from spicegym.benchmarks import evaluate, rescore
from spicegym.errors import ContextOverflowError
from spicegym.llm.specs import ModelSource, load_shared
from support import Letters


def test_a_corrected_answer_changes_the_score_and_not_the_run(tasks, run, tmp_path, records):
    first = evaluate("SPICE-Corpus-v0", lambda _: "3", env_args=tasks, out=run)
    before = records(run)
    assert rescore(run) == first and first.success_rate == 0.1
    tasks["tasks"].write_text(tasks["tasks"].read_text().replace(",4", ",3"))
    assert rescore(run, out=tmp_path / "again").success_rate == 0.2
    assert records(run) == before and records(tmp_path / "again")[4]["reward"] == 1
    assert f'rescored_from = "{run}"' in (tmp_path / "again" / "config.toml").read_text()


def test_no_weights_are_needed_and_tokens_and_cut_offs_are_kept(tiny, run):
    result = evaluate("support:Letters", tiny(), episodes=2, samples=2, max_new_tokens=3, out=run)
    config = run / "config.toml"
    config.write_text(config.read_text().replace(tiny(), "./gone"))
    assert rescore(run) == result and result.cut_off and result.sampled_tokens


def test_replies_are_not_given_to_other_prompts(tasks, run):
    evaluate("SPICE-Corpus-v0", "expert", env_args=tasks, out=run)
    tasks["tasks"].write_text(tasks["tasks"].read_text().replace("Say 5", "Say five"))
    with pytest.raises(InputError, match="prompt of eval-5 has changed"):
        rescore(run)


def test_an_episode_that_outlasts_its_replies_keeps_its_score_with_a_warning(run, caplog):
    class Longer(Letters):
        def respond(self, action):
            return spicegym.Outcome(super().respond(action).score / 2, "Again.", done=False)

    evaluate(Letters, "expert", out=run)
    result = rescore(run, env=Longer)
    assert (result.mean_reward, result.out_of_turns, result.parts) == (0.5, 6, {"out_of_replies": 1})
    assert "In 6 of 6 episodes the environment said something new" in caplog.text


def test_a_reply_that_a_broken_grader_lost_is_scored_once_that_is_mended(run):
    class Broken(Letters):
        def respond(self, action):
            if self.turns and action == "0":
                raise OSError("lost")
            return super().respond(action)

    assert evaluate(Broken, lambda chat: chat[0]["content"][5], out=run, retries=0).errors == 1
    with pytest.raises(InputError, match="cannot be imported"):
        rescore(run)
    assert rescore(run, env=Letters).errors == 0


def test_prompts_that_were_too_long_stay_errors_and_do_not_stop_it(run):
    def cramped(messages):
        if not messages[0]["content"].startswith("Task 0"):
            raise ContextOverflowError("Too long.")
        return "a"

    result = evaluate("support:Letters", cramped, out=run)
    assert rescore(run) == result and result.errors == 5


class Judged(Letters):
    def __init__(self, judge: ModelSource | None = None, **base):
        super().__init__(**base)
        self.judge = load_shared(judge)

    async def respond(self, action):
        return spicegym.Outcome(len((await self.judge.ask(action, 0)).text) / 100)


def test_a_judge_is_asked_again_only_if_it_is_replaced(serve, run):
    double = serve(context=32)
    result = evaluate(Judged, "expert", env_args={"judge": double.spec}, episodes=1, out=run)
    asked = len(double.calls)
    assert rescore(run, env=Judged) == result and len(double.calls) == asked > 0
    assert rescore(run, env=Judged, env_args={"judge": lambda _: "four"}).mean_reward == 0.04


def test_an_old_run_is_scored_again(old_run):
    result = rescore(old_run)
    assert (result.mean_reward, result.scored, result.errors, result.turns.mean) == (0.5, 3, 1, 2)


def test_what_cannot_be_rescored_is_refused(old_run, tmp_path):
    for arguments, message in [
        ({"temperature": 1}, "Nothing is sampled"),
        ({"out": old_run, "resume": True}, "never overwritten"),
        ({"run": tmp_path}, "holds no run"),
    ]:
        with pytest.raises(InputError, match=message):
            rescore(**{"run": old_run, **arguments})
    log = old_run / "episodes.jsonl"
    log.write_text(log.read_text().partition("\n")[2])
    with pytest.raises(InputError, match=r"3 of its 4 episodes.*--resume"):
        rescore(old_run)
