import json

import pytest

from spicegym import InputError
from spicegym.benchmarks import evaluate
from support import Letters, Plain, parrot


@pytest.fixture
def tasks(tmp_path):
    path = tmp_path / "tasks.csv"
    path.write_text("question,answer\n" + "".join(f"Say {n},{n}\n" for n in range(10)))
    return {"tasks": path}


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
