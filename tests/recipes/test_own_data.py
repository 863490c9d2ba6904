"""The recipes sd-ra-it and rlhi. Replies are scripted, and a tiny random model learns from them."""

import json
import re

import pytest
import torch

from spicegym import InfrastructureError, InputError, llm
from spicegym.agents.curation.work import Rejected
from spicegym.agents.learners.dpo import preference_loss
from spicegym.agents.learners.learner import Learner
from spicegym.concurrency import run_sync
from spicegym.episode import Turn
from spicegym.llm.local.model import LocalModel
from spicegym.model import Reply
from spicegym.recipes import rlhi, train
from spicegym.rewards.judges.judge import knockout
from spicegym.training import launch
from support import same_tensors, weights_of

SMALL = {"steps": 2, "tasks_per_step": 2, "eval_episodes": 0, "learning_rate": 1e-3, "checkpoint_every": 1}
TOWNS = ["Alba", "Brix", "Cora", "Dunn", "Elva", "Fort"]


def lines(run, name):
    return [json.loads(line) for line in (run.path / name).read_text().splitlines()]


def funnel(run):
    counts = json.loads((run.path / "funnel.json").read_text())
    kept, rejected = lines(run, "data.jsonl"), lines(run, "rejected.jsonl")
    assert counts["generated"] == len({r["task"] for r in kept + rejected}) == len(kept + rejected)
    assert counts["kept"] == len(kept) and all(record["reason"] and record["source"] for record in rejected)
    return counts["rejected"], counts["kept"]


def pairs_judge(messages):
    """Prefers the highest number."""
    replies = re.findall(r'^reply (\w): "[^\d\n]*(\d*)', messages[0]["content"], re.MULTILINE)
    best = max(replies, key=lambda reply: int(reply[1] or 0))
    return "".join(f"<score_{x}>{9 * (x == best[0])}</score_{x}>" for x, _ in replies)


def mute_on_alba(messages):
    return "Hm." if "Question: How many wells has Alba" in messages[0]["content"] else pairs_judge(messages)


@pytest.fixture
def run(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "_report", lambda folder: None)

    def run(recipe, rows, policy, name="run", env_args=(), **settings):
        async def reply(self, request):
            return Reply(policy("\n".join(message["content"] for message in request.messages)))

        monkeypatch.setattr(LocalModel, "reply", reply)
        if not (file := tmp_path / "tasks.jsonl").exists():
            file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        arguments = {"tasks": file, "split": "all", **dict(env_args)}
        return train(recipe, out=tmp_path / name, model=tiny(), env_args=arguments, **SMALL | settings)

    return run


@pytest.fixture
def taught(monkeypatch):
    """The (prompt, reply) of each episode of each group that a learner is given."""
    seen, step = [], Learner.step

    def watched(self, groups):
        tokens = [[episode.turns[0].tokens for episode in group] for group in groups]
        seen.extend([tuple(map(self.model.chat.decode, (t.prompt, t.reply))) for t in own] for own in tokens)
        return step(self, groups)

    monkeypatch.setattr(Learner, "step", watched)
    return seen


def knows_two_towns(prompt):
    town = re.search(r"wells has (\w+)", prompt)[1]
    if "Reply only" in prompt:
        return "Hm." if town == "Fort" else "I don't know."
    return f"{town} has {10 + TOWNS.index(town)} wells." if town in TOWNS[:2] and ":" in prompt[:9] else "7"


@pytest.fixture
def sd_ra_it(run):
    rows = [
        {"title": t, "context": f"{t} has {10 + n} wells.", "question": f"How many wells has {t}?"}
        | {"answer": 99 if t == "Elva" else 10 + n}
        for n, t in enumerate(TOWNS)
    ]
    options = {"group_size": 1, "max_new_tokens": 24, "env_args": {"withheld": 0, "passages": 1}}
    return lambda policy=knows_two_towns, **more: run("sd-ra-it", rows, policy, **options | more)


def test_sd_ra_it_keeps_its_own_right_answers_and_the_refusals_that_were_needed(sd_ra_it, taught):
    result = sd_ra_it()
    assert funnel(result) == ({"too_many_refusals": 2, "wrong": 1}, 3)
    chosen = {"Alba": "Alba has 10 wells.", "Brix": "Brix has 11 wells.", "Elva": "I don't know."}
    assert {record["source"]: record["chosen"] for record in lines(result, "data.jsonl")} == chosen
    assert {reply for ((_, reply),) in taught} == set(chosen.values())
    assert all("If the passages do not say" in prompt for ((prompt, _),) in taught)


def test_sd_ra_it_prefers_the_winner_to_a_worse_reply(sd_ra_it, taught):
    result = sd_ra_it(method="dpo", refusals_per_answer=0)
    assert all(
        best[0] == worse[0] and "wells" in best[1] and "wells" not in worse[1] for best, worse in taught
    )
    assert result.metrics[-2]["loss"] == pytest.approx(0.6931, abs=1e-3) and result.metrics[-1]["loss"] < 0.69


def test_the_control_imitates_gold_answers_whatever_the_passages_say(sd_ra_it):
    result = sd_ra_it(targets="gold")
    assert {record["chosen"] for record in lines(result, "data.jsonl")} == {
        "10",
        "11",
        "12",
        "13",
        "99",
        "15",
    }
    assert result.metrics[-1]["trained_tokens"]


def test_a_judge_without_a_verdict_costs_one_record(sd_ra_it):
    assert funnel(sd_ra_it(judge=f"{__file__}:mute_on_alba", steps=0)) == ({"malformed": 1}, 5)


def test_a_run_that_keeps_nothing_warns_and_leaves_the_model(sd_ra_it, tiny, caplog):
    result = sd_ra_it(lambda prompt: "I don't know.", require_premises=False)
    assert funnel(result) == ({"too_many_refusals": 6}, 0) and "6 at too_many_refusals" in caplog.text
    assert same_tensors(weights_of(result.model), weights_of(tiny()))


def test_a_users_file_in_the_folder_is_not_overwritten(sd_ra_it, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "data.jsonl").write_text("mine")
    with pytest.raises(InputError, match=r"data\.jsonl"):
        sd_ra_it()


@pytest.mark.parametrize(("replies", "calls"), [(3, 1), (9, 4), (15, 8), (27, 13)])
def test_a_knockout_in_threes(replies, calls):
    asked = []
    judge = llm.load(lambda messages: asked.append(messages) or pairs_judge(messages))
    winner = run_sync(knockout(judge, "Count.", [str(n) for n in range(replies)], "", 0))
    assert (winner, len(asked)) == (replies - 1, calls)


def test_a_knockout_gives_up_after_five_tries():
    asked = []
    judge = llm.load(lambda messages: asked.append(messages) or "Hm.")
    assert run_sync(knockout(judge, "Count.", ["1", "2"], "", 0)) is None and len(asked) == 5


def likes_brevity(prompt, reply):
    return -len(reply)


def obliges(prompt):
    if "Too long" not in prompt:
        return "Same."
    return "Sorry. Few." if "Cora?" in prompt else "" if "Dunn?" in prompt else "Few."


@pytest.fixture
def chats(run):
    def row(town, user, follow_up):
        said = [("user", f"{town}?"), ("assistant", "Rather a lot, they say."), ("user", follow_up)]
        return {"user": user, "messages": [{"role": role, "content": text} for role, text in said]}

    rows = [row(t, "ann", "Thanks." if t == "Elva" else f"Too long, {t}.") for t in TOWNS]
    options = {"group_size": 2, "env_args": {"reward_model": f"{__file__}:likes_brevity", "mask": False}}
    return lambda policy=obliges, **more: run("rlhi", rows, policy, **options | more)


def test_no_personal_detail_of_a_log_is_trained_on_or_stored(run, taught):
    said = [
        (
            "user",
            "My name is Priya Raman, of 12 Elm Street. Write to my landlord Tom Becker, tb@example.org.",
        ),
        ("assistant", "Dear Tom, please ring Priya on +44 20 7946 0958 about the rent."),
        ("user", "Too long, and my brother Arjun will sign it."),
    ]
    rows = [{"user": "ann", "messages": [{"role": role, "content": text} for role, text in said]}]
    arguments = {"reward_model": f"{__file__}:likes_brevity", "split": "all"}
    result = run("rlhi", rows, obliges, group_size=2, env_args=arguments)
    stored = [path.read_text() for path in result.path.glob("*.jsonl")]
    assert "Write to my landlord [name]" in taught[0][0][0]
    assert not re.search("Priya|Raman|Elm|Tom |Becker|Arjun|example.org|7946", f"{taught} {stored}")


def test_rlhi_trains_on_the_persona_without_the_feedback(chats, taught):
    result = chats()
    assert funnel(result) == ({"apology": 1, "malformed": 1, "not_better": 1}, 3)
    assert {(best[1], worse[1], best[0] == worse[0]) for best, worse in taught} == {
        ("Few.", "Rather a lot, they say.", True)
    }
    prompts = {re.search(r"(\w+)\?", prompt)[1]: prompt for (prompt, _), _ in taught}
    assert "Too long, Alba." in prompts["Brix"]
    assert not any(f"Too long, {town}" in prompt for town, prompt in prompts.items())


def test_the_control_has_the_same_pairs_with_other_personas(chats):
    own, control = (lines(chats(name=p, personas=p, steps=0), "data.jsonl") for p in ("own", "shuffled"))
    assert [r | {"prompt": 0} for r in own] == [r | {"prompt": 0} for r in control] and own != control


def test_a_control_with_no_personas_to_swap_is_refused(chats):
    with pytest.raises(InputError, match="would change nothing"):
        chats(personas="shuffled", limit=1)


def test_a_conversation_past_the_context_is_counted(chats):
    assert funnel(chats(max_context=60, steps=0))[0]["too_long"] == 2


@pytest.mark.parametrize(("recipe", "policy"), [("sd_ra_it", knows_two_towns), ("chats", obliges)])
def test_an_outage_and_then_a_kill_lose_nothing(request, recipe, policy, monkeypatch):
    def failing(prompt):
        if "Dunn?" in prompt:
            raise InfrastructureError("The server is down.")
        return policy(prompt)

    def killed(self, groups):
        if self.model.version:
            raise KeyboardInterrupt
        return step(self, groups)

    start, step, settings = request.getfixturevalue(recipe), Learner.step, {"concurrency": 6, "retries": 0}
    whole = start(name="whole", **settings)
    with pytest.raises(InfrastructureError, match="down"):
        start(failing, **settings)
    monkeypatch.setattr(Learner, "step", killed)
    with pytest.raises(KeyboardInterrupt):
        start(resume=True, **settings)
    monkeypatch.setattr(Learner, "step", step)
    again = start(resume=True, **settings)
    assert same_tensors(weights_of(whole.model), weights_of(again.model))
    for name in ("data.jsonl", "rejected.jsonl", "episodes.jsonl"):
        assert lines(whole, name) == lines(again, name)


@pytest.mark.parametrize("recipe", ["sd-ra-it", "rlhi"])
def test_the_bundled_data_and_a_model_that_samples(recipe, tiny, tmp_path):
    settings = {"limit": 2, "group_size": 2, "max_new_tokens": 2, "eval_episodes": 2}
    with pytest.raises(InputError, match="share of records that are kept above 0"):
        train(recipe, out=tmp_path, model=tiny(), **settings)
    result = train(recipe, out=tmp_path, resume=True, require_premises=False)
    assert funnel(result)[1] == 0 and result.evaluations["before"].figures and result.report


@pytest.mark.parametrize(("sign", "chosen", "rejected"), [(-1, 2, 1), (1, 1, 0)])
def test_the_persona_decides_the_pair(sign, chosen, rejected):
    replies = [
        Turn("", "x" * length, quality + sign * 0.02 * (length - 50))
        for quality, length in zip([0.2, 0.9, 0.7, 0.4], [20, 90, 35, 60], strict=True)
    ]
    assert rlhi.pair(replies, None, rlhi.Settings()) == (replies[chosen], replies[rejected])


@pytest.mark.parametrize(
    ("original", "rewrite", "stage"),
    [(0.2, 0.7, None), (0.5, 0.4, "not_better"), (-1.5, -0.8, "low_score"), (-0.2, 1.3, "wide_gap")],
)
def test_the_filters_on_scores(original, rewrite, stage):
    assert fate("New.", rewrite, original, min_rejected_score=-1, max_gap=1) == stage


def test_a_rewrite_cannot_win_by_length_or_by_agreeing():
    assert fate("More. " * 60, 1, 0) == fate("New.", 1, 0, min_rejected_length=5) == "length"
    assert fate("You're absolutely right! New.", 1, 0) == "apology"


def fate(text, score, logged_score, **settings):
    try:
        rlhi.pair([Turn("", text, score)], Turn("", "Old.", logged_score), rlhi.Settings(**settings))
    except Rejected as error:
        return error.stage
    return None


def test_the_losses_and_that_opposed_users_teach_nothing_without_a_persona():
    def loss(chosen, rejected, beta):
        return preference_loss(torch.tensor(chosen), torch.tensor(rejected), beta).item()

    assert loss(-10.0 + 12, -15.0 + 14, 0.1) == pytest.approx(0.5544, abs=1e-4)
    assert loss(-20.0 + 22, -15.0 + 14, 0.01) == pytest.approx(0.678260, abs=1e-5)
    assert (loss(3.0, 0.0, 0.1) + loss(0.0, 3.0, 0.1)) / 2 == pytest.approx(0.704355, abs=1e-5)
    assert loss(0.0, 0.0, 0.1) == pytest.approx(0.693147, abs=1e-5)
