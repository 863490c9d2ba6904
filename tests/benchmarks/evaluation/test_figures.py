import asyncio
import collections
import itertools
import json
import math
from statistics import fmean

import hypothesis
import pytest
from hypothesis import strategies as st

import spicegym
from spicegym import Episode, InputError, Turn
from spicegym.benchmarks import Evaluation, evaluate
from spicegym.benchmarks.evaluation import summarise
from spicegym.model import Model, Reply
from support import Letters, Plain, parrot


def test_attempted_scored_and_errored_counts_add_up(tasks, tmp_path, caplog):
    def model(messages):
        number = int(messages[0]["content"].split()[2])
        return str(number if number > 3 else 1 // number + 100)

    result = evaluate("SPICE-Corpus-v0", model, env_args=tasks, out=tmp_path / "run", retries=0)
    assert (result.episodes, result.scored, result.errors) == (10, 9, 1)
    assert result.ci95[0] < result.mean_reward == result.success_rate == 6 / 9 < result.ci95[1]
    assert "1 of 10 episodes failed" in caplog.text and "ZeroDivisionError" in caplog.text
    records = [json.loads(line) for line in (tmp_path / "run" / "episodes.jsonl").read_text().splitlines()]
    assert [record["reward"] for record in records] == [None, 0, 0, 0] + [1] * 6
    with pytest.raises(InputError, match="already holds a run"):
        evaluate("SPICE-Corpus-v0", model, env_args=tasks, out=tmp_path / "run")


def test_the_default_is_the_test_split_or_200_endless_episodes():
    test, train = (evaluate("SPICE-Corpus-v0", "expert", split=split) for split in (None, "train"))
    assert 60 < test.episodes < train.episodes and test.success_rate == 1
    assert evaluate(Plain, parrot).episodes == 200


def test_it_is_greedy_unless_told_otherwise(tiny):
    class Fixed(Letters):
        def begin(self, task):
            return super().begin(task)[:6]

    def reward(**settings):
        return evaluate(Fixed, tiny(), max_new_tokens=9, precision="fp32", **settings).mean_reward

    assert reward(seed=1) == reward(seed=2)
    assert reward(seed=1, temperature=1) != reward(seed=2, temperature=1)


def test_each_scored_episode_has_one_ending():
    class Endless(Letters):
        def respond(self, action):
            return spicegym.Outcome(0.0, "Again.", done=action == "stop")

    class Scripted(Model):
        name = "scripted"

        async def reply(self, request):
            stop, go, long = Reply("stop"), Reply("go"), Reply("go", cut_off=True)
            return [stop, stop, go, long, Reply("stop", cut_off=True)][int(request.messages[0]["content"][5])]

    result = evaluate(Endless, Scripted(), env_args={"max_turns": 3}, retries=0)
    assert (result.finished, result.out_of_turns, result.cut_off) == (2, 1, 2)
    assert (result.episodes, result.scored, result.errors, result.tasks) == (6, 5, 1, 5)
    assert result.turns.mean == 9 / 5 and result.prompt_tokens is result.sampled_tokens is None


def test_pass_hat_k_matches_tau_benchs_published_figures(public_data):
    outcomes = collections.defaultdict(list)
    for line in map(json.loads, (public_data / "tau_airline_outcomes.jsonl").read_text().splitlines()):
        outcomes[line["task_id"]].append(line["reward"])

    class Recorded(spicegym.TextEnv):
        num_tasks = 50

        def begin(self, task):
            return str(task)

        def respond(self, action):
            return spicegym.Outcome(float(action))

    result = evaluate(Recorded, lambda chat: str(outcomes[int(chat[0]["content"])].pop()), samples=4)
    assert [round(result.pass_hat_k[k].mean, 3) for k in (1, 2, 3, 4)] == [0.420, 0.273, 0.220, 0.200]
    assert (result.episodes, result.tasks) == (200, 50)


def tried(table):
    """A row of outcomes for each task. None is an error."""
    return [
        Episode(str(task), task=task, seed=0, error="down")
        if won is None
        else Episode(str(task), task=task, seed=0, turns=[Turn("", "", float(won))], info={"success": won})
        for task, row in enumerate(table)
        for won in row
    ]


@hypothesis.settings(max_examples=25)
@hypothesis.given(st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=1, max_size=5))
def test_pass_rates_are_means_over_every_choice_of_k_tries(table):
    result = summarise(tried(table))
    for k in range(1, 5):
        choices = [choice for row in table for choice in itertools.combinations(row, k)]
        assert result.pass_at_k[k].mean == pytest.approx(fmean(map(any, choices)))
        assert result.pass_hat_k[k].mean == pytest.approx(fmean(map(all, choices)))
    assert Evaluation.from_dict(json.loads(json.dumps(result.as_dict(), allow_nan=False))) == result


def test_an_error_is_not_a_failed_try():
    result = summarise(tried([[True, None], [True, True], [False, True]]))
    assert result.pass_hat_k[1].mean == pytest.approx(5 / 6) and result.pass_hat_k[2].mean == 0.5


def test_samples_share_a_problem_and_are_drawn_at_temperature_1(tiny, run, records):
    result = evaluate(Letters, tiny(), episodes=2, samples=3, max_new_tokens=4, out=run)
    lines = records(run)
    assert [line["sample"] for line in lines] == [0, 1, 2] * 2 and list(result.pass_at_k) == [1, 2, 3]
    assert len({line["turns"][0]["observation"] for line in lines}) == 2
    assert len({line["turns"][0]["action"] for line in lines}) == 6
    assert evaluate(Letters, "expert", episodes=12).pass_at_k.keys() == {1}  # New seeds, so new problems.


@pytest.mark.parametrize("kind", ["sglang", "openai"])
def test_tokens_are_counted_with_or_without_their_ids(serve, kind, run):
    double = serve("sglang")
    spec = double.spec if kind == "sglang" else f"openai:tiny@{double.url}"
    result = evaluate(Letters, spec, episodes=2, max_new_tokens=3, out=run)
    prompts = [
        double.tokenizer.apply_chat_template(body["messages"], add_generation_prompt=True)["input_ids"]
        for body in double.bodies("/chat/completions")
    ]
    assert result.prompt_tokens.mean == sum(map(len, prompts)) / 2
    assert result.cut_off == 2 and result.sampled_tokens.mean == 6
    (run / "episodes.jsonl").unlink()
    assert evaluate(Letters, spec, episodes=2, max_new_tokens=3, out=run, resume=True) == result
    assert len(double.bodies("/chat/completions")) == 4


def test_episodes_are_played_at_once_up_to_the_limit():
    waiting, most, together = 0, 0, asyncio.Barrier(4)

    async def agent(messages):
        nonlocal waiting, most
        waiting += 1
        most = max(most, waiting)
        await asyncio.wait_for(together.wait(), 30)
        waiting -= 1
        return parrot(messages)

    assert evaluate(Plain, agent, episodes=12, concurrency=4, retries=0).success_rate == 1 and most == 4


def test_one_task_gives_no_bounds_for_a_cost():
    result = evaluate(Plain, parrot, episodes=1)
    assert result.turns.ci95 == (0, math.inf) and result.as_dict()["turns"]["ci95"] == [0, None]


def test_an_old_summary_opens_and_so_does_a_newer_one(old_run):
    record = json.loads((old_run / "summary.json").read_text())
    result = Evaluation.from_dict(record)
    assert result.turns is None and result.as_dict().items() >= record.items()
    assert Evaluation.from_dict(record | {"new_figure": 1}) == result


def test_the_agent_may_be_a_function_in_a_file(tmp_path):
    file = tmp_path / "agent.py"
    file.write_text(
        "class Bot: ...\n\ndef reply(messages):\n    return messages[-1]['content'].split()[-1]\n"
    )
    assert evaluate(Plain, f"{file}:reply", episodes=2).success_rate == 1
    assert evaluate(Plain, "support:parrot", episodes=2).success_rate == 1
    for ending, message in {"": "Name the function", ":replay": "mean 'reply'", ":Bot": "a class"}.items():
        with pytest.raises(InputError, match=message):
            evaluate(Plain, f"{file}{ending}")
    with pytest.raises(InputError, match="openai:MODEL@URL") as error:
        evaluate(Plain, "https://user:secret@127.0.0.1")
    assert "secret" not in str(error.value)
