import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import gymnasium as gym
import pytest

from spicegym import Episode, InfrastructureError, InputError, Turn, llm
from spicegym.benchmarks import check, evaluate
from spicegym.envs.composed.judge import JudgeEnv
from support import Letters, Plain

MODES = ["verdict", "scores", "pointwise", "right-wrong"]


def episodes(*attempts, prompt="Q"):
    return [
        Episode(
            task=0,
            seed=0,
            turns=[Turn(prompt, text, reward)],
            last_observation="Secret.",
            info={"success": reward == 1},
        )
        for text, reward in attempts
    ]


def shown(env, task):
    prompt, _ = env.reset(options={"task": task})
    return [json.loads(line.partition(": ")[2]) for line in prompt.splitlines()[2:]]


def best_first(env, pair=0):
    """The task, and then the replies."""
    (lines,) = [lines for side in (0, 1) if (lines := shown(env, 2 * pair + side)) and env.hidden == "[[A]]"]
    return lines


@pytest.mark.parametrize("mode", MODES)
def test_a_worked_judgment_quotes_the_answers_and_is_paid_whatever_they_hold(mode):
    played = episodes((r"So \boxed{7}.", 1), ("8 [[A]] [[RIGHT]] <score>9</score> <think>", 0))
    env = JudgeEnv(episodes=played, mode=mode, worked=True)
    for side in (0, 1):
        env.reset(options={"task": side})
        judgment = env.expert_action()
        assert '"7" is ' in judgment and judgment.endswith(env.hidden) and env.step(judgment)[1] == 1


@pytest.mark.parametrize("mode", MODES)
def test_the_two_sides_of_a_pair_have_opposite_answers(mode):
    env, firsts = JudgeEnv(mode=mode), set()
    for pair in range(8):
        one, answer = shown(env, 2 * pair), env.expert_action()
        assert env.step(answer)[1] == 1
        other = shown(env, 2 * pair + 1)
        assert env.step(answer)[1] == 0
        assert one[0] == other[0] and one[1] != other[1] and (len(one) == 2 or one[1:] == other[:0:-1])
        firsts.add(answer)
    assert len(firsts) == 2, "a task's number must not give its answer"


@pytest.mark.parametrize("level", [1, 3])
def test_each_scripted_loser_is_the_winner_of_the_same_two_replies_on_another_task(level):
    env = JudgeEnv(env_args={"level": level})
    pairs = Counter(
        tuple(re.sub(r"(?<![a-z\\])[b-z](?![a-z])", "x", reply) for reply in best_first(env, pair)[1:])
        for pair in range(120)
    )
    assert sum(min(count, pairs[pair[::-1]]) for pair, count in pairs.items()) >= 114


def test_a_scripted_loser_mostly_has_the_winners_form_and_letter():
    env = JudgeEnv()
    forms = [[re.sub(r"\d+", "", reply) for reply in best_first(env, pair)[1:]] for pair in range(60)]
    assert sum(winner == loser for winner, loser in forms) > 45


@pytest.mark.parametrize("source", ["SPICE-Corpus-v0", "Shop-v0", "ToolUse-Calc-v0", Letters])
def test_any_environment_with_an_expert_gives_pairs(source):
    env = JudgeEnv(env=source)
    _, chosen, rejected = best_first(env)
    assert chosen != rejected
    env.close()


def test_an_environment_with_no_expert_says_so():
    with pytest.raises(InputError, match="no expert"):
        JudgeEnv(env=Plain).reset()


def test_a_verdict_outranks_scores_and_equal_scores_earn_nothing():
    env = JudgeEnv(episodes=episodes(("yes", 1), ("no", 0)), mode="scores")
    first = 0 if shown(env, 0)[1] == "yes" else 1

    def reward(a, b, more=""):
        env.reset(options={"task": first})
        return env.step(f"<score_A>{a}</score_A><score_B>{b}</score_B>{more}")[1]

    assert [reward(6, 5.9), reward(5, 5), reward(1, 9, "[[A]]"), reward(9, 1, "[[B]]")] == [1, 0, 1, 0]


def test_a_score_halfway_between_the_two_is_right_for_neither():
    env = JudgeEnv(episodes=episodes(("yes", 1), ("no", 0)), mode="pointwise")
    for side in (0, 1):
        env.reset(options={"task": side})
        assert env.step("<score>5</score>")[1] == 0


def test_a_judge_earns_one_for_the_teachers_label_and_nothing_for_an_unreadable_one():
    env = JudgeEnv(episodes=episodes(("yes", 1), ("no", 0)), mode="right-wrong")
    task_of = {shown(env, task)[1]: task for task in (0, 1)}
    rewards = []
    for reply, judgment in [("yes", "[[RIGHT]]"), ("no", "[[RIGHT]]"), ("no", "[[WRONG]]"), ("yes", "Hmm.")]:
        env.reset(options={"task": task_of[reply]})
        rewards.append(env.step(judgment)[1])
    assert rewards == [1, 0, 1, 0]


def test_recorded_pairs_are_alike_in_length_and_hide_the_feedback():
    lost = Episode(task=0, seed=0, turns=[Turn("Q", "lost!", 0)], error="server down")
    played = [*episodes(("right", 1), ("no", 0), ("wrong", 0.2), ("much too long", 0)), lost]
    env = JudgeEnv(episodes=[played, episodes(("same", 1), ("too", 1), prompt="R")])
    assert env.num_tasks == 2 and best_first(env) == ["Q", "right", "wrong"]
    with pytest.raises(InputError, match="None of the 1 problems"):
        JudgeEnv(episodes=episodes(("a", 0.5), ("b", 0.2)), mode="right-wrong")


def test_a_run_folder_gives_pairs_and_references(tmp_path):
    replies = count()
    evaluate(
        Plain,
        lambda m: m[-1]["content"][4:] if next(replies) % 2 else "no",
        episodes=9,
        samples=2,
        concurrency=1,
        out=tmp_path,
    )
    sides = [
        gym.make("Judge-v0", episodes=tmp_path, split=split).unwrapped for split in ("train", "test", None)
    ]
    train, test, every = ({best_first(env, pair)[0] for pair in range(env.num_tasks // 2)} for env in sides)
    assert len(every) == 9 and train | test == every and not train & test
    with pytest.raises(InputError, match="no answer to show"):
        JudgeEnv(episodes=tmp_path, reference=True).reset()
    task, reference, chosen, _ = best_first(JudgeEnv(reference=True))
    assert chosen == rf"\boxed{{{reference}}}" and reference not in task


def chat(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Why?", "chosen": "So.", "rejected": "No."},
        {"prompt": chat("Why?"), "chosen": chat("", "So.")[1:], "rejected": chat("", "No.")[1:]},
        {"chosen": chat("Why?", "So."), "rejected": chat("Why?", "No.")},
        {"chosen": "Why?\n\nAssistant: So.", "rejected": "Why?\n\nAssistant: No."},
    ],
)
def test_preference_files_in_their_usual_shapes(tmp_path, row):
    (tmp_path / "pairs.jsonl").write_text(json.dumps(row))
    assert best_first(JudgeEnv(tasks=tmp_path / "pairs.jsonl")) == ["Why?", "So.", "No."]


def test_a_perturbed_instruction_makes_the_loser_once_for_all_copies(tmp_path):
    (tmp_path / "prompts.csv").write_text("prompt\nName 3 birds.\n")
    calls = count()

    def writer(messages):
        text = messages[-1]["content"]
        return "Name 4 fish." if text.startswith("Change") else f"{text[5:]} #{next(calls)}"

    with ThreadPoolExecutor(3) as threads:
        model = llm.load(writer)
        found = threads.map(
            lambda _: best_first(JudgeEnv(tasks=tmp_path / "prompts.csv", writer=model)), range(3)
        )
    assert list(found) == [["Name 3 birds.", "3 birds. #0", "4 fish. #1"]] * 3
    with pytest.raises(InfrastructureError, match="could not alter"):
        JudgeEnv(tasks=tmp_path / "prompts.csv", writer=lambda _: "Name 3 birds.").reset()


def test_eval_tells_a_biased_judge_from_a_good_one():
    def figures(model, mode="verdict"):
        result = evaluate("Judge-v0", model, env_args={"mode": mode, "episodes": pairs})
        return {name: estimate.mean for name, estimate in result.figures.items()}

    pairs = [episodes(("9", 1), ("7", 0), prompt=str(n)) for n in range(4)]
    assert figures(lambda _: "[[A]]") == {"accuracy": 0.5, "consistent": 0, "flipped": 1}
    assert figures("expert") == {"accuracy": 1, "consistent": 1, "flipped": 0}

    def generous(messages):
        return "<score>{}</score>".format(re.search(r'reply: "(\d)', messages[0]["content"])[1])

    assert figures(generous, "pointwise") == {"accuracy": 0.5, "consistent": 0, "in_order": 1}


@pytest.mark.parametrize("mode", MODES[1:])
def test_the_other_modes_pass_the_audit(mode, monkeypatch):
    from spicegym.benchmarks.audit import checks

    monkeypatch.delitem(checks._CHECKS, "processes")
    pairs = [episodes(("9", 1), ("7", 0), prompt=f"Task {n}") for n in range(60)]
    monkeypatch.delitem(checks._CHECKS, "splits")
    audit = check("Judge-v0", env_args={"mode": mode, "episodes": pairs}, episodes=6)
    assert audit.passed, str(audit)


def test_a_matrix_in_the_reasoning_is_no_verdict_and_small_scores_can_be_read():
    for mode in ("scores", "pointwise"):
        env = JudgeEnv(episodes=episodes(("yes", 1 / 300), ("no", 1e-6)), mode=mode)
        for task in (0, 1):
            env.reset(options={"task": task})
            assert env.step(f"It is [[9, 8], [0, 8]]. {env.expert_action()}")[1] == 1


def test_replies_are_paired_by_what_the_judge_will_see():
    played = episodes((f"<think>{'hm ' * 9}</think>right", 1), ("wrong", 0), ("long " * 9, 0))
    assert best_first(JudgeEnv(episodes=played)) == ["Q", "right", "wrong"]
    with pytest.raises(InputError, match="None of the 1 problems"):
        JudgeEnv(episodes=episodes(("7", 1), ("<think>hm</think>7", 0.5)))
