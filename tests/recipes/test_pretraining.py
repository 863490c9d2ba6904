"""The recipes for pretraining and continual learning, on tiny models."""

import asyncio
import functools
import json
import re
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import spicegym
import support
from spicegym import InfrastructureError, InputError
from spicegym.agents.pretraining import ConceptModel, RoutedClassifier, images
from spicegym.envs.spice.sources import passages
from spicegym.llm.local.loading import open_tokenizer
from spicegym.model import Request, Sampling
from spicegym.recipes import train
from spicegym.training import checkpoint
from support import configured, same_tensors, weights_of

LETTERS, SECRET = (f"{support.__file__}:{name}" for name in ("Letters", "Secret"))
COCOMIX = {
    **{"steps": 3, "teacher_steps": 3, "autoencoder_steps": 3, "checkpoint_every": 2, "tasks_per_step": 2},
    **{"layers": 2, "width": 16, "teacher_layers": 2, "teacher_width": 16, "vocabulary": 270},
    **{"concepts": 12, "active_concepts": 4, "labels": 2, "precision": "fp32", "require_premises": False},
}
IGSP = {"steps": 4, "tasks_per_step": 2, "eval_episodes": 2, "max_new_tokens": 3, "checkpoint_every": 1}
IGSP |= {"learning_rate": 0.03, "prune_below": 0.3, "rank": 2}
UNPLAYED = {"max_new_tokens": 24}  # The default, as images take no other.


def through_kills(monkeypatch, start, every):
    """Start a run again and again. Each time it dies in place of writing one of its checkpoints."""
    save, saves = checkpoint.save, iter(range(1, 1000))

    def dying(*arguments):
        if next(saves) % every == 0:
            raise KeyboardInterrupt
        save(*arguments)

    monkeypatch.setattr(checkpoint, "save", dying)
    for kills in range(20):
        try:
            return start(), kills
        except KeyboardInterrupt:
            pass
    pytest.fail("The run makes no progress.")


def assert_same_run(first, second, file="model.safetensors"):
    assert same_tensors(*(load_file(f"{run.model}/{file}") for run in (first, second)))
    assert [line | {"seconds": 0} for line in first.metrics] == [
        line | {"seconds": 0} for line in second.metrics
    ]
    assert (first.figures, first.evaluations) == (second.figures, second.evaluations)


def stage(run, name, key):
    return [line[key] for line in run.metrics if line["stage"] == name]


def test_these_methods_load_only_when_they_are_used():
    code = (
        "import sys, spicegym.cli, spicegym.agents, spicegym.training.recipe; "
        "assert not [name for name in sys.modules if 'pretraining' in name or 'continuation' in name]; "
        "import spicegym.agents.pretraining; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def episodes_of(run):
    return [json.loads(line) for line in (run.path / "episodes.jsonl").read_text().splitlines()]


def rewrite(messages):
    return "The best words. " + re.search("Continuation: (.*)", messages[-1]["content"])[1]


def favour_rewrites(messages):
    """It cannot make up its mind between two replies that are neither."""
    replies = re.findall(r"^reply ?(.?): (.*)", messages[-1]["content"], re.MULTILINE)
    scores = {label: 9 if "The best words" in text else 5 for label, text in replies}
    if "" in scores:
        return f"<score>{scores['']}</score>"
    return "".join(f"<score_{x}>{n}</score_{x}>" for x, n in scores.items()) * (9 in scores.values())


@pytest.fixture(scope="module")
def improve(tiny, tmp_path_factory):
    usual = {"steps": 2, "tasks_per_step": 2, "group_size": 2, "max_new_tokens": 4, "eval_episodes": 2}
    usual |= {"suffix": True, "premise_tasks": 1, "require_premises": False}
    usual |= {"model": tiny(), "rewriter": f"{__file__}:rewrite", "checkpoint_every": 1, "precision": "fp32"}

    def run(out=None, judge=favour_rewrites, **settings):
        arguments = {"judge": judge, "prefix_words": 4, "suffix_words": 4}
        out = out or tmp_path_factory.mktemp("run")
        return train("self-improving-pretraining", out=out, **{"env_args": arguments} | usual | settings)

    return run


def test_three_sources_compete_for_each_prefix_and_the_run_resumes(improve, tmp_path, monkeypatch, caplog):
    whole = improve()
    line, group = whole.metrics[0], episodes_of(whole)[:4]
    assert [line[f"{source}_wins"] for source in ("rollout", "suffix", "rewrite")] == [0, 0, 2]
    assert (line["pairs"], line["undecided"], line["rewrite_reward"]) == (2, 0, 0.9)
    assert line["unread_comparisons"] > 0 and line["loss"] == pytest.approx(0.6931, abs=1e-3)
    assert [episode["role"] for episode in group] == ["rollout", "rollout", "suffix", "rewrite"]
    (prefix,) = {episode["turns"][0]["observation"] for episode in group}
    suffix, rewritten = (episode["turns"][0]["action"] for episode in group[2:])
    assert len(prefix.split()) == 4 and rewritten == f" The best words. {suffix.split()[0]}"
    assert group[0]["turns"][0]["prompt_tokens"] <= 1 + len(prefix.encode()) and "cut off" not in caplog.text
    resumed, kills = through_kills(monkeypatch, lambda: improve(tmp_path, resume=True), every=2)
    assert kills == 1
    assert_same_run(whole, resumed)


@pytest.mark.parametrize(("method", "source"), [("best", "rewrite"), ("next-token", "suffix")])
def test_best_only_and_the_control_imitate_one_source_and_learn_no_end_of_text(improve, method, source):
    run = improve(method=method, steps=1, eval_episodes=0)
    texts = [episode["turns"][0]["action"] for episode in episodes_of(run) if episode["role"] == source]
    tokenizer = support.make_tokenizer()
    assert len(texts) == 2 and run.metrics[0]["trained_tokens"] == sum(
        len(tokenizer.encode(t)) for t in texts
    )


def knows_the_articles(messages):
    replies = re.findall(r"^reply ?(.?): (.*)", messages[-1]["content"], re.MULTILINE)
    tags = {f"score_{label}".strip("_"): json.loads(text) in articles() for label, text in replies}
    return "".join(f"<{tag}>{9 if is_real else 2}</{tag}>" for tag, is_real in tags.items())


@functools.cache
def articles():
    return " ".join(passage.text for passage in passages(None, None, "train", 120))


def test_the_judge_must_prefer_real_text_to_its_words_shuffled(improve):
    settings = {"steps": 0, "eval_episodes": 0, "premise_tasks": 10, "require_premises": True}
    (found,) = improve(judge=knows_the_articles, **settings).figures.values()
    assert found.mean > 0.8
    with pytest.raises(InputError, match=r"shuffled words above 0\.5, and it is 0\.50"):
        improve(**settings)


@pytest.mark.parametrize(("criterion", "wanted"), [("quality", (16, False)), ("safety", (4, True))])
def test_only_for_safety_is_the_suffix_a_candidate_by_default(criterion, wanted):
    settings = configured("self-improving-pretraining", env_args={"criterion": criterion}).settings
    assert (settings.group_size, settings.suffix) == wanted and bool(settings.rewriter) == settings.suffix


def test_further_arguments_for_the_template_leave_the_text_bare():
    given = {"chat_template_kwargs": {"mood": "calm"}}
    settings = configured("self-improving-pretraining", None, None, {}, given, None).settings
    assert settings.chat_template_kwargs.keys() == {"mood", "chat_template"}


def test_a_contest_that_cannot_be_decided_stops_the_run(improve):
    for no_rewriter in ("", "none", None):
        with pytest.raises(InputError, match="nothing to beat"):
            improve(group_size=1, suffix=False, rewriter=no_rewriter)
    with pytest.raises(InfrastructureError, match=r"unranked.*did not give one verdict"):
        improve(judge=lambda _: "<score>5</score>", eval_episodes=0)


def annotate(messages):
    """It spoils the texts about one number."""
    text = messages[-1]["content"].partition("\n\n")[2]
    return text.replace("is", "<think>hm</think>is", 1).replace("Text 1 ", "Text one ")


@pytest.fixture(scope="module")
def think(tmp_path_factory):
    usual = {"chunks": 3, "sft_steps": 2, "steps": 2, "tasks_per_step": 2, "group_size": 2, "batch_size": 2}
    usual |= {"premise_tasks": 1, "require_premises": False}
    usual |= {"layers": 1, "width": 16, "max_new_tokens": 2, "eval_episodes": 2, "precision": "fp32"}
    return lambda out=None, **settings: train(
        "thinking-midtraining", out=out or tmp_path_factory.mktemp("run"), **usual | settings
    )


def lessons_of(run):
    lines = (run.path / "annotated.jsonl").read_text().splitlines()
    return [json.loads(line)["episodes"][0]["turns"][0]["action"] for line in lines]


def test_thoughts_are_imitated_on_one_half_and_used_on_the_other_and_the_run_resumes(
    think, tmp_path, monkeypatch
):
    monkeypatch.setattr("spicegym.recipes.thinking_midtraining._TOKENIZER_CHUNKS", 20)
    whole, control = think(), think(method="next-token", eval_episodes=0)
    assert [line["stage"] for line in whole.metrics] == ["annotate", "sft", "sft", "grpo", "grpo"]
    assert list(whole.evaluations) == ["before", "after sft", "after"]
    assert min(episode["task"] for episode in episodes_of(whole)) >= 16_000
    assert [re.sub(" <think>.+</think>", "", text) for text in lessons_of(whole)] == lessons_of(control)
    assert stage(whole, "sft", "trained_tokens") > stage(control, "sft", "trained_tokens") > [50]
    assert not stage(control, "grpo", "step")
    assert not same_tensors(*(weights_of(whole.path / name) for name in ("initial_model", "untrained_model")))
    tokenizer, prefix = open_tokenizer(whole.model), lessons_of(whole)[0].partition(" <think>")[0]
    assert tokenizer.encode(lessons_of(whole)[0])[: len(tokenizer.encode(prefix))] == tokenizer.encode(prefix)
    resumed, kills = through_kills(monkeypatch, lambda: think(tmp_path, resume=True), every=2)
    assert kills == 2
    assert_same_run(whole, resumed)


def test_a_teachers_changed_text_is_counted_and_left_out(think, tmp_path):
    rows = "".join(f"Text {number} is,quite short\n" for number in range(9))
    (tmp_path / "a.csv").write_text(f"prefix,suffix\n{rows}")
    options = {"env_args": {"tasks": tmp_path / "a.csv", "split": "all"}, "steps": 0, "batch_size": 9}
    run = think(teacher=f"{__file__}:annotate", **options)
    assert stage(run, "annotate", "success_rate") == [2 / 3] and stage(run, "sft", "episodes") == [2, 2]
    with pytest.raises(InputError, match="Name one with teacher="):
        think(**options)
    with pytest.raises(InputError, match="in all 3 chunks"):
        think(teacher=f"{support.__file__}:parrot", **options)


def agrees(messages):
    return "[[RIGHT]]"


def test_grpo_on_predictions_needs_a_right_one(think, tmp_path):
    rows = "".join(f"Text {number} is,quite short\n" for number in range(9))
    (tmp_path / "a.csv").write_text(f"prefix,suffix\n{rows}")
    arguments = {"tasks": tmp_path / "a.csv", "split": "all"}
    options = {"teacher": f"{__file__}:annotate", "steps": 1, "premise_tasks": 4, "require_premises": True}
    assert stage(think(env_args=arguments | {"judge": agrees}, **options), "grpo", "step")
    with pytest.raises(InputError, match="right prediction above 0"):
        think(env_args=arguments | {"judge": lambda _: "[[WRONG]]"}, **options)


@pytest.fixture(scope="module")
def cocomix(tiny, tmp_path_factory):
    corpus = tmp_path_factory.mktemp("corpus")
    for number in range(12):
        (corpus / f"{number}.txt").write_text(
            f"Document {number} says that {'more and ' * number}more is said."
        )

    def run(out=None, **settings):
        out = out or tmp_path_factory.mktemp("run")
        return train("cocomix", out=out, **{"env_args": {"corpus": corpus}, **COCOMIX, **settings})

    return run


@pytest.fixture(scope="module")
def mixed(cocomix):
    return cocomix()


def test_cocomix_leaves_a_model_that_generates_with_concepts_to_read_and_figures_in_its_report(mixed):
    assert [line["stage"] for line in mixed.metrics[::3]] == ["teacher", "autoencoder", "student"]
    last = mixed.metrics[-1]
    assert last["loss"] == pytest.approx(last["next_token_loss"] + 0.1 * last["teacher_loss"])
    before, after = (mixed.figures[f"held-out bits per byte, {label}"] for label in ("before", "after"))
    assert after.mean < before.mean
    request = Request([{"role": "user", "content": "Document"}], Sampling(4, 0.0), 0)
    tokens = asyncio.run(spicegym.llm.load(mixed.model, precision="fp32").reply(request)).tokens
    model = ConceptModel.from_pretrained(mixed.model)
    drawn = model.generate(torch.tensor([tokens.prompt]), max_new_tokens=4)
    assert tuple(drawn[0].tolist()) == tokens.prompt + tokens.reply
    concepts = json.loads((mixed.path / "concepts.json").read_text())
    assert sum(concept["share"] for concept in concepts) == pytest.approx(1) and any(concepts[0]["examples"])
    page = mixed.report.read_text()
    assert f"<b>{after.mean:.3f}</b>" in page and f"<b>{model.num_parameters():,}</b>" in page
    assert "Not measured" not in page.partition("</table>")[0]


def test_cocomix_resumes_in_and_between_its_stages_to_the_same_weights(cocomix, mixed, tmp_path, monkeypatch):
    resumed, kills = through_kills(monkeypatch, lambda: cocomix(tmp_path, resume=True), every=2)
    assert kills == 5
    assert_same_run(mixed, resumed)


def test_a_teacher_and_its_autoencoder_serve_another_run(cocomix, mixed):
    again = cocomix(teacher=mixed.path / "teacher_model", autoencoder=mixed.path, concepts=99)
    assert len(again.metrics) == 3 and same_tensors(weights_of(again.model), weights_of(mixed.model))


@pytest.mark.parametrize("method", ["next-token", "distillation", "shuffled"])
def test_a_control_sees_the_same_tokens_and_learns_something_else(cocomix, mixed, method):
    control = cocomix(method=method, teacher=mixed.path / "teacher_model")
    assert stage(control, "student", "trained_tokens") == stage(mixed, "student", "trained_tokens")
    assert stage(control, "student", "loss") != stage(mixed, "student", "loss")
    assert ("mixer.pre_bias" in weights_of(control.model)) == (method == "shuffled")
    assert ("teacher_loss" in control.metrics[-1]) == (method != "next-token")


def test_a_teacher_must_predict_better_than_token_counts(cocomix, tiny):
    settings = {"method": "distillation", "steps": 1, "eval_episodes": 0, "require_premises": True}
    assert stage(cocomix(teacher_steps=30, **settings), "student", "step")
    with pytest.raises(InputError, match="teacher predicts better"):
        cocomix(teacher=tiny(), **settings)


def test_cocomix_reads_text_that_has_no_sentences(cocomix, tmp_path):
    for number in range(6):
        (tmp_path / f"{number}.txt").write_text(f"x = y + {number}\n" * 9)
    run = cocomix(env_args={"corpus": tmp_path}, method="next-token", steps=1)
    assert run.figures["held-out bits per byte, after"].mean > 0


def test_passages_are_cut_to_a_teachers_short_context(cocomix, tmp_path):
    teacher = support.save_tiny_model(tmp_path / "teacher", "gpt2", n_positions=4)
    run = cocomix(teacher=teacher, method="distillation", steps=1)
    assert stage(run, "student", "trained_tokens") == [4 * COCOMIX["tasks_per_step"]]


def test_cocomix_refuses_what_cannot_work_and_leaves_the_folder_free(cocomix, mixed, tiny, tmp_path):
    for settings, message in [
        ({"model": tiny()}, "set teacher="),
        ({"teacher": tiny(), "autoencoder": mixed.path}, "reads 16 numbers.*has 32"),
        ({"autoencoder": mixed.path}, "belongs to one teacher"),
        ({"autoencoder_layer": 2}, "layers 1 to 1"),
        ({"teacher": tiny(), "autoencoder": mixed.path, "autoencoder_layer": 2}, "fitted to layer 1"),
        ({"teacher": "expert"}, "reads inside its teacher"),
        ({"concept_layer": 2}, "under layers"),
        ({"temperature": 0.5}, "temperature would do nothing"),
        ({"labels": 5}, "4 concepts that are active"),
        ({"teacher": "./absent"}, "no model folder"),
        ({"env_args": {"role": "challenger"}}, "takes no role"),
    ]:
        with pytest.raises(InputError, match=message):
            cocomix(tmp_path, **settings)


@pytest.fixture(scope="module")
def igsp(tiny, tmp_path_factory):
    def run(out=None, **settings):
        out = out or tmp_path_factory.mktemp("run")
        return train("igsp", out=out, **{"env": f"{LETTERS}, {SECRET}", "model": tiny(), **IGSP, **settings})

    return run


@pytest.fixture(scope="module")
def adapted(igsp):
    return igsp(transfer=True)


def experts_of(run, ending=""):
    tensors = load_file(f"{run.model}/experts.safetensors")
    return {name: tensor for name, tensor in tensors.items() if name.endswith(ending)}


def test_igsp_expands_prunes_and_tunes_and_leaves_the_backbone_and_earlier_tasks_alone(igsp, adapted, tiny):
    assert [line["stage"] for line in adapted.metrics[::2]] == ["expand 1", "tune 1", "expand 2", "tune 2"]
    assert [("penalty" in line) for line in adapted.metrics[:4]] == [True, True, False, False]
    assert list(adapted.evaluations) == ["before", "after 1", "after", "after, task given"]
    assert {"last accuracy", "forgetting", "transfer"} <= adapted.figures.keys()
    assert 14 <= adapted.figures["experts"].mean < 2 * 2 * 14
    assert same_tensors(weights_of(f"{adapted.model}/backbone"), weights_of(tiny()))
    assert same_tensors(experts_of(adapted, ":0"), experts_of(igsp(env=LETTERS, eval_episodes=0), ":0"))
    model = spicegym.llm.load(adapted.model)
    assert [model.route(text) for text in ("Task 2, variant 10: write letters.", "Guess.", "?")] == [
        0,
        1,
        None,
    ]
    assert f"after 1 · {SECRET}" in adapted.report.read_text()


def test_igsp_resumes_in_and_between_its_stages_to_the_same_weights(igsp, adapted, tmp_path, monkeypatch):
    resumed, kills = through_kills(monkeypatch, lambda: igsp(tmp_path, resume=True, transfer=True), every=4)
    assert kills == 2
    assert_same_run(adapted, resumed, "experts.safetensors")
    assert_same_run(adapted, igsp(tmp_path, resume=True), "experts.safetensors")
    with pytest.raises(InputError, match="gives each task 4 steps"):
        igsp(tmp_path, resume=True, steps=6)


def test_igsp_refuses_what_cannot_work_and_leaves_the_folder_free(igsp, adapted, tmp_path):
    for settings, message in [
        ({"env": f"{LETTERS},Shop-v9"}, "Did you mean 'Shop-v0'"),
        ({"env_args": {"3.max_turns": 1}}, "from 1 to 2"),
        ({"env_args": {"2.colour": 1}}, "Secret 'colour'"),
        ({"lora_modules": "q_prog"}, "Did you mean 'q_proj'"),
        ({"lora_rank": 4}, "drop lora_rank"),
        ({"model": adapted.model}, "already has experts"),
        ({"image_size": 8}, "image_size would do nothing"),
        ({"env": "drawn", "max_new_tokens": 5}, "max_new_tokens would do nothing"),
        ({"env": "drawn", **UNPLAYED}, "reads no images"),
        ({"env": "Shop-v0,drawn"}, "tasks of one kind"),
        ({"env": "photos/birds"}, "no folder of images at photos/birds"),
        ({"env": "drawn,birds"}, "no folder of images at birds"),
        ({"env": "drawn:plain", "model": "./absent", **UNPLAYED}, "no model folder"),
        ({"env": "drawn", "transfer": True}, "drop transfer"),
    ]:
        with pytest.raises(InputError, match=message):
            igsp(tmp_path, **settings)


@pytest.fixture(scope="module")
def on_images(igsp, tmp_path_factory):
    """Two folders of tinted squares. One is dark, and one is light."""
    from transformers import AutoModel, BitImageProcessorPil, Dinov2Config

    root = tmp_path_factory.mktemp("images")
    config = Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=8, patch_size=4
    )
    backbone = AutoModel.from_config(config)
    torch.manual_seed(0)
    for weight in backbone.parameters():  # Versions of transformers draw them in different orders.
        if weight.dim() > 1:
            torch.nn.init.normal_(weight, std=0.1)
    backbone.save_pretrained(root / "backbone")
    BitImageProcessorPil().save_pretrained(root / "backbone")
    for task, level in (("dark", 10), ("light", 200)):
        for label, (red, blue) in {"red": (40, 0), "blue": (0, 40)}.items():
            (root / task / label).mkdir(parents=True)
            for number in range(5):
                colour = (level + red, level + number, level + blue)
                Image.new("RGB", (9, 7), colour).save(root / task / label / f"{number}.png")
    usual = {
        "env": f"{root}/dark,{root}/light",
        "model": root / "backbone",
        "image_size": 8,
        "tasks_per_step": 8,
    }
    return root, lambda out=None, **settings: igsp(out, **usual | UNPLAYED | settings)


def test_igsp_learns_image_folders_resumes_and_classifies(on_images, tmp_path, monkeypatch):
    root, run = on_images
    whole = run()
    assert whole.figures["last accuracy"].mean == 1 and "transfer" not in whole.figures
    model = RoutedClassifier(whole.model)
    shown = [Image.open(root / name / "0.png") for name in ("light/red", "dark/blue", "dark/red")]
    assert model.route(shown) == [1, 0, 0] and model.classify(shown) == ["red", "blue", "red"]
    assert model.features(shown).equal(RoutedClassifier(root / "backbone", image_size=8).features(shown))
    env = f"{shutil.copytree(root / 'dark', tmp_path / 'dark')},{root}/light"
    resumed, kills = through_kills(monkeypatch, lambda: run(tmp_path / "run", env=env, resume=True), every=3)
    assert kills >= 2
    assert_same_run(whole, resumed, "experts.safetensors")
    (tmp_path / "dark/red/0.png").unlink()
    with pytest.raises(InputError, match="tasks have changed"):
        run(tmp_path / "run", env=env, resume=True)


def test_a_sequences_paths_are_kept_in_full_so_that_it_resumes_in_any_directory(tmp_path, monkeypatch):
    for name in ("birds", "drawn", "b.py"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    assert configured("igsp", "birds, drawn").env == f"{tmp_path}/birds,drawn"
    config = configured("igsp", "b.py:B,Shop-v0", None, {"2.corpus": "birds"})
    assert config.env == f"{tmp_path}/b.py:B,Shop-v0"
    assert config.env_args == {"2.corpus": f"{tmp_path}/birds"}


def test_an_image_size_under_one_patch_is_refused(on_images):
    with pytest.raises(InputError, match="image_size must be at least 4"):
        on_images[1](image_size=3)


def test_the_controls_are_one_adapter_that_moves_and_one_a_task(on_images):
    shared, separate = (on_images[1](method=method) for method in ("shared", "separate"))
    assert stage(shared, "tune 1", "loss") == stage(separate, "tune 1", "loss")
    assert not same_tensors(experts_of(shared, "up:0"), experts_of(separate, "up:0"))
    assert 2 * shared.figures["expert parameters"].mean == separate.figures["expert parameters"].mean
    assert shared.figures["router parameters"].mean == separate.figures["router parameters"].mean == 0


def test_tasks_that_look_alike_and_differ_in_rule_are_told_apart_only_if_the_task_is_given(
    on_images, tmp_path
):
    root, run = on_images
    for label, other in (("red", "blue"), ("blue", "red")):
        shutil.copytree(root / "dark" / label, tmp_path / other)
    with pytest.raises(InputError, match="task is recognised"):
        run(env=f"{root}/dark,{tmp_path}")
    results = run(env=f"{root}/dark,{tmp_path}", require_premises=False).evaluations
    assert (results["after"].success_rate, results["after, task given"].success_rate) == (0.5, 1)


def test_drawn_digits_are_the_same_each_time_and_the_sides_share_none():
    task = images.drawn_task("rotated")
    pixels = [example.open().tobytes() for example in task.train[:20] + task.test[:20]]
    assert len(set(pixels)) == 40 and images.drawn_task("rotated").test[0].open().tobytes() == pixels[20]
