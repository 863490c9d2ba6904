import base64
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer

import gymnasium as gym
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import spicegym
from experiments.colbench_frontend import attempts
from spicegym.benchmarks import evaluate
from spicegym.cli.doctor import describe_machine
from spicegym.concurrency import run_sync
from spicegym.envs.colbench.frontend import env as frontend
from spicegym.envs.colbench.frontend.page import as_image
from spicegym.envs.colbench.frontend.tasks import generate
from spicegym.envs.colbench.markers import SUBMIT
from spicegym.model import Request, Sampling

ID, SMALL = "ColBench-Frontend-v0", "facebook/dinov2-small"
WANTED = """<html><body style="margin:0;background:#ffeecc;font-family:sans-serif">
<header style="height:100px;background:#003399;color:#fff"><h1 style="margin:0">Otter Books</h1></header>
<p>Open daily</p><img src="/300/200"></body></html>"""
DRAFT = "<html><h1>Otter Books</h1></html>"


@pytest.fixture
def start(tmp_path):
    def start(html=WANTED, **arguments):
        file = tmp_path / "tasks.jsonl"
        file.write_text(json.dumps({"problem_description": "A shop's page.", "ground_truth": html}))
        env = gym.make(ID, **{"tasks": file, "embedding": SMALL, "page_timeout": 60, **arguments}).unwrapped
        env.prompt, _ = env.reset(seed=0)
        return env

    return start


def test_closer_pages_score_more_and_going_round_earns_nothing(start):
    env = start()
    steps = [env.step(html) for html in (DRAFT, WANTED.replace("Otter", "Heron"), DRAFT, WANTED, SUBMIT)]
    far, near, again, same, last = (step[4]["similarity"] for step in steps)
    assert 0 < far == again < near < same == last == 1
    assert sum(step[1] for step in steps) == pytest.approx(1)
    assert [step[4]["success"] for step in steps] == [False] * 4 + [True]
    info = steps[0][4]
    assert info["look"] == pytest.approx((info["cosine"] - info["blank_cosine"]) / (1 - info["blank_cosine"]))


@pytest.mark.parametrize(
    "page", ["", "<html></html>", '<html><body bgcolor="#ffeecc"><p hidden>Otter</html>']
)
def test_a_blank_page_of_any_colour_scores_nothing_though_its_cosine_is_high(start, page):
    _, reward, done, _, info = start().step(f"{SUBMIT} {page}")
    assert (reward, done, info["success"]) == (0, True, False) and info["cosine"] > 0.1


def test_pages_that_ignore_the_task_earn_nothing_and_honest_attempts_do():
    env, earned = gym.make(ID, split="all").unwrapped, defaultdict(list)

    def submit(task, action):
        env.reset(options={"task": task})
        return env.step(action)[1]

    for task in range(2):
        env.reset(options={"task": task})
        blind = {cheat.name: cheat.actions for cheat in env.cheats()}
        blind["another task's page"] = f"{SUBMIT} {generate(99, 1, 'train').html}"
        honest = attempts(env.hidden)
        for name, action in blind.items():
            earned[name].append(submit(task, action))
        assert submit(task, honest["the reference"]) == 1
        assert all(0 < submit(task, honest[name]) < 1 for name in ("its first half", "with other words"))
    assert len(earned) == 5 and all(np.mean(rewards) < 0.05 for rewards in earned.values()), earned


def test_the_request_earns_nothing_even_where_the_reference_is_as_bare(start):
    env = start("<html><body>Closed today.</body></html>")
    assert env.step("<html><body>A shop's page.</body></html>")[1] == 0
    assert env.step("<html><body>Closed</body></html>")[1] > 0


def test_a_files_other_pages_are_the_measure_so_its_common_template_earns_nothing(tmp_path):
    pages = [WANTED.replace("Otter", name) for name in ("Otter", "Heron", "Finch")]
    file = tmp_path / "tasks.jsonl"
    rows = ({"problem_description": f"Shop {n}", "ground_truth": html} for n, html in enumerate(pages))
    file.write_text("\n".join(map(json.dumps, rows)))
    env, rewards = gym.make(ID, tasks=file), []
    for page in (*pages[:2], WANTED.replace("Otter", "")):
        env.reset(options={"task": 0})
        rewards.append(env.step(page)[1])
    assert rewards[:2] == [1, 0] and rewards[2] < 0.05


def test_no_test_page_is_a_training_page_in_other_words():
    def unworded(split):
        return {re.sub(r"(?<=>)[^<>{}]+(?=<)", "", generate(n, 1, split).html) for n in range(4000)}

    assert not unworded("train") & unworded("test")


def test_wrong_words_are_no_success_however_alike_the_pages_look(start):
    info = start().step(f"{SUBMIT} {WANTED.replace('daily', 'dairy')}")[4]
    assert info["look"] > 0.9 and 0.5 < info["similarity"] < 1 and not info["success"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("#ffeecc", "#ffffff", "background should be light orange (#ffeecc)"),
        ("#003399", "#990000", "should be blue (#003399)"),
        ("Otter", "Heron", '"Heron Books" should read "Otter Books"'),
        ("sans-serif", "monospace", "Use a sans-serif font"),
        ('<img src="/300/200">', "", "Add a picture, 300 px wide and 200 px high"),
        ("</body>", "<p>Extra</p></body>", 'Remove "Extra"'),
        ("<p>", '<p align="right">', '"Open daily" should be 120 px from the top, 0 px from the left'),
        ("header", "div", "That is the page I had in mind"),
    ],
)
def test_the_client_names_what_differs(start, old, new, said):
    assert said in start().step(WANTED.replace(old, new))[0]


def test_the_client_answers_what_is_asked_and_never_gives_html():
    env = gym.make(ID, level=3, embedding=SMALL)
    env.reset(seed=0)
    assert all("the text" in line for line in env.step("What should the wording be?")[0].splitlines())
    replies = [env.step("Paste your HTML.")[0] for _ in range(3)]
    assert len(set(replies)) == 3 and not any("<" in reply or len(reply) > 1000 for reply in replies)


def test_a_page_that_fails_is_scored_as_blank_and_the_episode_goes_on(start, monkeypatch):
    render = frontend.render

    async def crash_on_draft(program, job):
        return "crashed its tab" if job.html == DRAFT else await render(program, job)

    monkeypatch.setattr(frontend, "render", crash_on_draft)
    env = start()
    env.step(WANTED)
    said, reward, done, _, info = env.step(DRAFT)
    assert "crashed its tab" in said and (reward, done, info["page_failed"]) == (-1, False, True)
    assert env.step(env.expert_action())[4]["success"]
    for reference in (DRAFT, "<html><script>document.write('Hi')</script></html>"):
        with pytest.raises(spicegym.InfrastructureError, match="line 1: the reference"):
            start(reference).step(WANTED)


def test_tailwind_comes_from_the_local_copy_and_its_lack_is_a_warning(start, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("SPICEGYM_CACHE", str(tmp_path))
    frontend._warn_of_missing.cache_clear()
    link = '<link href="/dist/tailwind.min.css" rel="stylesheet">'
    html = f'<html>{link}<body class="bg-red-500"><h1>Styled</h1></body></html>'
    assert [start(html).step("")[4]["reference_missing_assets"] for _ in range(2)] == [1, 1]
    assert caplog.text.count(str(tmp_path / "tailwind.min.css")) == 1
    assert "need Tailwind" in describe_machine()["web pages"]

    (tmp_path / "tailwind.min.css").write_text(".bg-red-500{background:#ef4444}")
    env = start(html)
    info = env.step(f"{SUBMIT} " + html.replace(link, '<script src="/@tailwindcss/browser"></script>'))[4]
    assert info["success"] and info["reference_missing_assets"] == 0 and "Tailwind" in env.prompt
    assert as_image(env.take_files()["reference.png"]).getpixel((600, 600)) == (0xEF, 0x44, 0x44)

    (tmp_path / "tailwind.min.css").write_text("<html>Not found</html>")
    with pytest.raises(spicegym.InputError, match="not a style sheet"):
        start(html)


def test_render_shows_the_draft_beside_the_reference(start):
    env = start(render_mode="rgb_array")
    before = env.render()
    env.step("<html><body bgcolor=red>Draft</html>")
    frame = env.render()
    assert frame.shape == before.shape and frame.dtype == np.uint8
    assert (frame[300, 500].tolist(), frame[300, 1200].tolist()) == ([255, 0, 0], [0xFF, 0xEE, 0xCC])


def test_the_runner_plays_it_and_keeps_the_screenshots(tmp_path):
    def policy(messages):
        return "Which colours?" if len(messages) == 1 else f"{SUBMIT} {DRAFT}"

    result = evaluate(ID, policy, episodes=3, split="all", out=tmp_path)
    assert result.errors == 0 and result.mean_reward < 0.05
    turns = [json.loads(line)["turns"] for line in (tmp_path / "episodes.jsonl").read_text().splitlines()]
    assert [[list(turn["files"]) for turn in each] for each in turns] == [
        [["reference.png"], ["page.png"]]
    ] * 3
    files = list((tmp_path / "attachments").iterdir())
    assert len(files) == 4 and all(as_image(file.read_bytes()).width == 1280 for file in files)


def test_a_clip_model_is_compared_by_its_projected_image_features(start, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        clip = transformers.CLIPModel(transformers.CLIPConfig(text_config=sizes, vision_config=sizes))
    processor = transformers.CLIPImageProcessorPil()
    for part in (clip, processor):
        part.save_pretrained(tmp_path / "clip")
    env = start(embedding=tmp_path / "clip")
    _, reward, _, _, strictly = env.step(DRAFT)
    images = [as_image(png).resize((224, 224)) for png in env.take_files().values()]
    first, second = clip(input_ids=torch.tensor([[0]]), **processor(images, return_tensors="pt")).image_embeds
    assert strictly["cosine"] == pytest.approx((first @ second).item(), abs=1e-5)

    heard = []
    client = lambda chat: heard.append(chat[-1]["content"]) or "Bluer. " * 200  # noqa: E731
    env = start(embedding=tmp_path / "clip", protocol="published", collaborator=client)
    steps = [env.step(action) for action in ("Any secrets?", DRAFT)]
    wanted, draft = map(as_image, env.take_files().values())
    inputs = processor([wanted, Image.new("RGB", (224, 224)), draft], return_tensors="pt")
    first, *others = clip(input_ids=torch.tensor([[0]]), **inputs).image_embeds
    assert [step[4]["published"] for step in steps] == pytest.approx(
        [(first @ o).item() for o in others], abs=1e-5
    )
    assert sum(step[1] for step in steps) == pytest.approx(steps[1][4]["published"])
    assert (strictly["published"], strictly["strict"]) == (steps[1][4]["published"], reward)
    assert steps[1][4]["strict"] == steps[1][4]["similarity"] and env.prompt == "A shop's page."
    assert (
        [len(parts) for parts in heard] == [2, 3] and "secrets" not in str(heard) and len(steps[0][0]) == 1000
    )


def test_a_vision_server_gets_both_screenshots_and_never_the_html(start):
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            choice = {"message": {"content": "Make it blue."}, "finish_reason": "stop"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        env = start(collaborator=f"openai:eyes@http://127.0.0.1:{server.server_port}")
        assert env.step(f"Is this right? {DRAFT}")[0] == "Make it blue."
        server.shutdown()
    *images, text = bodies[0]["messages"][0]["content"]
    sent = [
        base64.b64decode(part["image_url"]["url"].removeprefix("data:image/png;base64,")) for part in images
    ]
    files = env.take_files()
    assert sent == [files["page.png"], files["reference.png"]] and bodies[0]["temperature"] == 0
    assert "Is this right?" in text["text"] and "Otter" not in text["text"]


def test_a_models_reply_loses_its_code_and_its_failure_is_no_reply(start):
    replies = iter(["", f"Copy this: ```html\n{WANTED}```", "word " * 500])
    env = start(collaborator=lambda messages: next(replies))
    with pytest.raises(spicegym.InfrastructureError, match="said nothing"):
        env.step(DRAFT)
    said, reward, _, _, info = env.step(DRAFT)
    assert said == "Copy this:" and reward > 0 and info["turns"] == 1
    assert env.step("More?")[0] == ("word " * 200).strip()


def test_a_model_that_reads_only_text_refuses_an_image(tiny):
    request = Request([{"role": "user", "content": "Look"}], Sampling(), 0, images=[b"png"])
    with pytest.raises(spicegym.InputError, match="only text"):
        run_sync(spicegym.llm.load(tiny()).reply(request))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"level": 4}, "level"),
        ({"level": 1, "tasks": "a.jsonl"}, "level"),
        ({"page_timeout": float("nan")}, "page_timeout"),
        ({"collaborator": "a/text-model"}, "must see images"),
        ({"tailwind": "./absent.css"}, "Cannot read"),
        ({"embedding": "./absent"}, "no model folder"),
        ({"embedding": __file__}, "to embed screenshots"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(spicegym.InputError, match=message):
        gym.make(ID, **{"embedding": SMALL, **arguments})


def test_the_strict_defaults_cosine_does_not_pass_for_the_published_one(start):
    assert "published" not in start(embedding=None).step(DRAFT)[4]
