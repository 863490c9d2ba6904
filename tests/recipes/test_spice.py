import functools
import json
import math
import re
from statistics import fmean, median

import pytest

from spicegym.agents import GRPO, SFT, Runner
from spicegym.envs.spice import sources
from spicegym.envs.spice.env import SpiceCorpusEnv
from spicegym.errors import InputError
from spicegym.recipes import train
from spicegym.recipes.spice import Settings
from spicegym.training.loop import Training
from support import same_tensors, weights_of

SENTENCE = "A grand piano has 88 keys and stands on three legs."
LABELS = {"How many keys has a grand piano?": "88", "How many legs has a grand piano?": "three"}


def lines_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "piano.txt").write_text(SENTENCE)
    rows = [{"passage": SENTENCE, "question": text, "answer": answer} for text, answer in LABELS.items()]
    (folder / "labels.json").write_text(json.dumps(rows))
    return {"env_args": {"corpus": folder / "piano.txt"}, "warmup_questions": str(folder / "labels.json")}


@pytest.fixture(scope="module")
def warmed_up(tiny, files, tmp_path_factory):
    """For each learner, a tiny model that has learnt to ask the two questions of a one-sentence corpus."""

    @functools.cache
    def warmed_up(learner):
        settings = {"steps": 0, "warmup_steps": 90, "warmup_learning_rate": 0.01, "checkpoint_every": 90}
        out = tmp_path_factory.mktemp(learner)
        return train("spice", out=out, model=tiny(), learner=learner, tasks_per_step=1, **files, **settings)

    return warmed_up


@pytest.fixture
def play(warmed_up, files, tmp_path):
    def play(name="run", learner="imitation", **changes):
        settings = {"steps": 2, "warmup_steps": 0, "max_new_tokens": 64, "tasks_per_step": 2, **changes}
        given = files if settings["warmup_steps"] else {"env_args": files["env_args"]}
        model = warmed_up(learner).model
        run = train("spice", out=tmp_path / name, model=model, learner=learner, **given, **settings)
        return run, lines_of(run.path / "episodes.jsonl")

    return play


def test_the_warm_up_is_a_stage_of_its_own_and_its_model_is_kept(warmed_up):
    run = warmed_up("imitation")
    assert {line["stage"] for line in run.metrics} == {"warm-up"}
    assert run.metrics[-1]["loss"] < run.metrics[0]["loss"] / 5
    assert same_tensors(weights_of(run.model), weights_of(run.path / "initial_model"))
    shown = {episode["turns"][0]["action"] for episode in lines_of(run.path / "episodes.jsonl")}
    asking = {f"Answer: {answer}\nQuestion: {text}" for text, answer in LABELS.items()}
    assert shown == {"Answer: 88", "Answer: three", *asking}


@pytest.mark.parametrize(("split", "count"), [("train", 960), ("test", 368)])
def test_the_bundled_questions_quote_passages_of_their_own_split(split, count):
    passages = {(each.document, each.text) for each in sources.passages(None, None, split, 120)}
    tasks = sources.ready_tasks(sources.QUESTIONS[split], None, "all")
    assert len(tasks) == count and {(task.document, task.text) for task in tasks} <= passages
    assert [task.question for task in tasks if task.question.answer not in task.text] == []


@pytest.mark.parametrize("train_challenger", [True, False])
def test_the_reasoner_imitates_right_answers_and_the_challenger_those_of_middling_difficulty(
    play, warmed_up, monkeypatch, train_challenger
):
    warmed_up("imitation")  # Before its steps would be watched too.
    trained, learn = [], SFT._learn
    monkeypatch.setattr(SFT, "_learn", lambda self, groups: trained.extend(groups) or learn(self, groups))
    monkeypatch.setattr("spicegym.envs.spice.flaws.is_nearly", lambda *_: False)
    attempt = SpiceCorpusEnv._attempt

    async def half_right_on_keys(env, question, passage):
        attempts = await attempt(env, question, passage)
        for number, each in enumerate(attempts):
            each.info["success"] = "keys" not in question.text or number % 2 == 0
        return attempts

    monkeypatch.setattr(SpiceCorpusEnv, "_attempt", half_right_on_keys)
    run, logged = play(steps=1, group_size=16, temperature=1, train_challenger=train_challenger)
    episodes = [episode for group in trained for episode in group]
    answers = {
        episode.turns[0].observation.partition("Question: ")[2]: episode.turns[0].action
        for episode in episodes
        if episode.role == "reference"
    }
    assert answers.items() >= {text: f"Answer: {answer}" for text, answer in LABELS.items()}.items()
    assert {episode.role for episode in episodes} <= {"reference", "challenger"}
    middling = [e for e in logged if e["role"] == "challenger" and 0 < e["info"]["pass_rate"] < 1]
    imitated = [episode.turns[0].action for episode in episodes if episode.role == "challenger"]
    assert imitated == [e["turns"][0]["action"] for e in middling if train_challenger]
    assert 0 < len(middling) < sum(e["role"] == "challenger" and e["success"] for e in logged)
    assert run.samples and 0 < run.metrics[0]["valid_share"] <= 1


@pytest.mark.parametrize(
    ("train_challenger", "roles"), [(True, {"challenger", "reasoner"}), (False, {"reasoner"})]
)
def test_grpo_trains_both_roles_unless_the_challenger_is_frozen(play, monkeypatch, train_challenger, roles):
    trained, rows = [], GRPO._rows
    monkeypatch.setattr(GRPO, "_rows", lambda self, group, by: trained.append(group) or rows(self, group, by))
    run, _ = play(learner="grpo", train_challenger=train_challenger)
    assert {episode.role for group in trained for episode in group} == roles
    # Neither two roles nor two questions ever share a baseline.
    assert all(len({episode.turns[0].observation for episode in group}) == 1 for group in trained)
    assert all(episode.sampled_tokens <= 64 for group in trained for episode in group)
    assert {episode.turns[0].tokens.temperature for group in trained for episode in group} == {0.7}
    assert run.samples and 0 < run.metrics[0]["valid_share"] <= 1 and "pass_rate" in run.metrics[0]


@pytest.mark.parametrize(
    ("given", "learner", "rate"),
    [
        ({}, "imitation", 3e-5),
        ({"lora_rank": 4}, "imitation", 3e-4),
        ({"kl_weight": 0.1}, "grpo", 1e-5),
        ({"learner": "grpo", "lora_rank": 4}, "grpo", 1e-4),
    ],
)
def test_a_setting_of_grpo_chooses_it(given, learner, rate):
    settings = Settings.parse(given)
    assert (settings.learner, settings.learning_rate) == (learner, rate)
    assert Settings.parse(settings.stored()) == settings


def test_a_config_that_names_no_learner_goes_on_with_grpo_and_imitation_refuses_its_settings():
    stored = {key: value for key, value in Settings().stored().items() if key != "learner"}
    assert Settings.parse(stored).learner == "grpo"
    with pytest.raises(InputError, match="kl_weight would do nothing"):
        Settings.parse({"learner": "imitation", "kl_weight": 0.1})


@pytest.mark.parametrize("learner", ["imitation", "grpo"])
def test_a_question_is_paid_in_one_step_only(play, learner):
    _, episodes = play(learner=learner)
    steps_paid = {}
    for episode in episodes:
        if episode["role"] == "reasoner":
            steps_paid.setdefault(episode["turns"][0]["observation"], set()).add(episode["step"])
    assert all(len(steps) == 1 for steps in steps_paid.values())
    assert any(episode["info"].get("flaw") == "repeated" for episode in episodes)


def test_the_paper_trains_the_reasoner_on_one_question_a_passage(play):
    _, episodes = play(learner="grpo", steps=1, tasks_per_step=1, questions_per_passage=1, temperature=0.2)
    assert sum(e["role"] == "challenger" and e["success"] for e in episodes) > 1
    assert sum(e["role"] == "reasoner" for e in episodes) == 8


def test_self_play_resumes_to_the_same_weights(play):
    whole, episodes = play("whole", warmup_steps=2)
    play("part", warmup_steps=2, steps=1)
    part, resumed = play("part", warmup_steps=2, resume=True)
    assert resumed == episodes and part.samples == whole.samples
    assert same_tensors(weights_of(part.model), weights_of(whole.model))


@pytest.fixture
def measured(warmed_up, tmp_path):
    """A run on the bundled articles, which has held-out tasks."""

    def measured(name, **changes):
        settings = {"warmup_steps": 2, "steps": 1, "tasks_per_step": 1, "group_size": 2, "eval_episodes": 12}
        arguments = {"guards": False, "passage_words": 30}
        options = {"model": warmed_up("imitation").model, "env_args": arguments, "max_new_tokens": 8}
        return train("spice", out=tmp_path / name, **options, **settings | changes)

    return measured


def test_the_control_goes_on_with_the_warm_up_for_as_long_as_self_play_and_leaves_the_policy_alone(measured):
    plain, run = measured("plain"), measured("run", control=True)
    assert list(run.evaluations) == ["before", "warm-up", "control", "after"]
    gains = [
        f"{name} gained by {stage}" for stage in ("the warm-up", "self-play") for name in ("success", "F1")
    ]
    assert list(plain.figures) == ["F1, before", "F1, warm-up", "F1, after", *gains]
    more = {"F1, control", "success gained over the control", "F1 gained over the control"}
    assert run.figures.keys() == plain.figures.keys() | more
    assert not same_tensors(weights_of(run.path / "control_model"), weights_of(run.path / "initial_model"))
    assert same_tensors(weights_of(run.model), weights_of(plain.model))

    seconds = {stage: [] for stage in ("warm-up", "self-play", "control")}
    for line in run.metrics:
        seconds[line["stage"]].append(line["seconds"])
    assert len(seconds["control"]) == math.ceil(sum(seconds["self-play"]) / median(seconds["warm-up"]))
    # Its first step has the examples that a longer warm-up takes next.
    logs = (
        lines_of(each.path / "episodes.jsonl") for each in (run, measured("longer", warmup_steps=3, steps=0))
    )
    ours, theirs = (
        [e["turns"] for e in log if e["step"] == step] for log, step in zip(logs, (4, 3), strict=True)
    )
    assert ours == theirs != []

    again = measured("run", control=True, resume=True)
    assert (again.figures, again.evaluations, again.metrics) == (run.figures, run.evaluations, run.metrics)


@pytest.mark.parametrize(("warmup_steps", "baseline"), [(2, "warm-up"), (0, "before")])
def test_the_gain_of_self_play_is_paired_by_task_and_survives_a_resume(
    measured, monkeypatch, warmup_steps, baseline
):
    evaluate = Training.evaluate

    def expert_in_the_end(self, label, player=None):
        evaluate(self, label, "expert" if label == "after" else player)

    monkeypatch.setattr(Training, "evaluate", expert_in_the_end)
    measured("run", warmup_steps=warmup_steps)
    run = measured("run", warmup_steps=warmup_steps, steps=2, resume=True)
    gain = run.figures["success gained by self-play"]
    assert gain.mean == pytest.approx(1 - run.evaluations[baseline].success_rate)
    assert 0 < gain.ci95[0] < gain.mean
    tested = [e for e in lines_of(run.path / "evaluations.jsonl") if e["stage"] == f"test, {baseline}"]
    assert run.figures["F1 gained by self-play"].mean == pytest.approx(
        1 - fmean(e["info"]["f1"] for e in tested)
    )
    labelled = {task.question.text for task in sources.ready_tasks(sources.QUESTIONS["test"], None, "all")}
    assert {e["turns"][0]["observation"].partition("Question: ")[2] for e in tested} <= labelled


@pytest.mark.parametrize("is_titled", [True, False])
def test_a_corpuss_own_questions_are_the_test_on_documents_that_are_not_trained_on(tiny, tmp_path, is_titled):
    rows = [
        {"context": f"The mill number {n} was built in {1800 + n}.", "question": f"When was mill {n} built?"}
        | {"answer": str(1800 + n), **({"title": f"Mill {n}"} if is_titled else {})}
        for n in range(30)
    ]
    (corpus := tmp_path / "mills.json").write_text(json.dumps(rows))
    settings = {"steps": 0, "warmup_steps": 0, "eval_episodes": 30, "max_new_tokens": 1}
    run = train("spice", out=tmp_path / "run", model=tiny(), env_args={"corpus": corpus}, **settings)
    prompts = {episode["turns"][0]["observation"] for episode in lines_of(run.path / "evaluations.jsonl")}
    asked = {
        re.fullmatch(r"(?s)Passage: (.*?)\n.*Question: When was mill \d+ built\?", each)[1]
        for each in prompts
    }
    assert asked == {passage.text for passage in sources.passages(corpus, None, "test", 120)}


MILLS = [
    {
        "title": f"Mill {n}",
        "context": f"Mill {n} dates from {1800 + n}.",
        "question": "When?",
        "answer": 1800 + n,
    }
    for n in range(20)
]


def own_questions(corpus):
    return sources.held_out_questions(
        corpus, *(sources.passages(corpus, None, s, 120) for s in ("train", "test"))
    )


@pytest.mark.parametrize("place", [0, 7])
@pytest.mark.parametrize(
    "fault", [{"answer": ""}, {"question": None}, {"options": ["a", "b"], "answer": "z"}]
)
def test_a_faulty_question_of_a_corpus_is_named(tmp_path, place, fault):
    rows = [row | fault if number == place else row for number, row in enumerate(MILLS)]
    (corpus := tmp_path / "mills.json").write_text(json.dumps(rows))
    with pytest.raises(InputError, match=f"own questions.*item {place + 1}:"):
        own_questions(corpus)


def test_a_corpuss_questions_are_found_beside_files_that_have_none(tmp_path):
    (tmp_path / "a.csv").write_text("text\nA barn holds hay.\nA well holds water.\n")
    (tmp_path / "b.json").write_text(json.dumps(["A silo holds grain.", "A pen holds sheep."]))
    (tmp_path / "c.jsonl").write_text(
        json.dumps({"context": "A pond has fish.", "question": "", "answer": ""})
    )
    (tmp_path / "d.txt").write_text('"A hive holds bees.')
    assert own_questions(tmp_path) == own_questions(tmp_path / "a.csv") == []
    (tmp_path / "mills.json").write_text(json.dumps(MILLS))
    mills = {each.text for each in sources.passages(tmp_path, None, "test", 120) if "Mill" in each.text}
    assert {task.text for task in own_questions(tmp_path)} == mills != set()


def test_every_runner_is_closed(play, monkeypatch):
    opened, closed, open_runner, close = [], [], Runner.__init__, Runner.close
    monkeypatch.setattr(
        Runner, "__init__", lambda self, *a, **k: opened.append(self) or open_runner(self, *a, **k)
    )
    monkeypatch.setattr(Runner, "close", lambda self: closed.append(self) or close(self))
    play(warmup_steps=1, steps=0)
    assert set(opened) == set(closed) != set()


@pytest.mark.parametrize("lacking", ["warmup_steps", "steps"])
def test_a_control_that_could_compare_nothing_is_refused(measured, lacking):
    with pytest.raises(InputError, match="control needs"):
        measured("run", control=True, **{lacking: 0})


def test_the_examiner_checks_the_challengers_questions(warmed_up, files, tmp_path):
    asked = []
    arguments = files["env_args"] | {"examiner": lambda messages: asked.append(messages) or "VERDICT: NO"}
    settings = {"steps": 1, "warmup_steps": 0, "max_new_tokens": 64, "tasks_per_step": 1}
    run = train("spice", out=tmp_path, model=warmed_up("imitation").model, env_args=arguments, **settings)
    assert asked and run.metrics[0]["valid_share"] == 0
