"""Run folders for the report's tests, written by the code that writes real ones."""

import io
from dataclasses import asdict

from PIL import Image

import spicegym
from spicegym import Episode, Turn
from spicegym.agents import Runner
from spicegym.agents.search import Tree
from spicegym.agents.search.tree import Node
from spicegym.runs.folder import METRICS, RunFolder

HOSTILE = (
    "</script><script>window.ran = 1</script><!--<script> <img src=x onerror='window.ran = 1'> "
    '</pre>&amp; {{ 7 * 7 }} "quoted" \\u003c \u2028 日本語 🙂'
)


def png(width):
    file = io.BytesIO()
    Image.new("RGB", (width, 20), "teal").save(file, "PNG")
    return file.getvalue()


def episode(action, reward=0.0, group="0", **fields):
    return Episode(group, turns=[Turn("Go.", action, reward)], info={"success": reward >= 1}, **fields)


def start(path, **config):
    folder = RunFolder(path)
    folder.path.mkdir(parents=True)
    folder.write_config({"env": "Some-v0", "model": "scripted", **config})
    return folder


def record_step(folder, step, stage, episodes, /, **metrics):
    folder.append_episodes(episodes, {"step": step, "stage": stage})
    folder.append(METRICS, [{"step": step, "stage": stage, **metrics}])


def record_held_out(folder, step, stage, episodes):
    folder.append("evaluations.jsonl", [{"step": step, "stage": stage, **one.record()} for one in episodes])


def answers(word, reward):
    """The same three tasks each time."""
    return [episode(f"{word} {task}", reward, str(task), task=task, seed=task) for task in range(3)]


def write_validated(path, summary="summary.json"):
    """Steps 3 to 6 follow a warm-up. They are validated twice, and step 4 is kept."""
    folder = start(path, recipe="grpo")
    for step in (1, 2):
        record_step(folder, step, "warm-up", [], loss=8 / step, sampled_tokens=0)
    record_held_out(folder, 2, "test, before", answers("guess", 0))
    for step, validation in {3: None, 4: 0.75, 5: None, 6: 0.25}.items():
        metrics = {"mean_reward": step / 10, "loss": step / 1000, "entropy": 1 / step, "errors": 0}
        metrics |= {r"reward/$\frac_a$": step, "reward/length": -step}
        if validation:
            metrics["validation/mean_reward"] = validation
            record_held_out(folder, step, "validation", answers(f"try at {step},", validation))
        record_step(folder, step, "grpo", answers(f"practice {step},", 0), **metrics)
    record_held_out(folder, 6, "test, after", answers("answer", 1)[::-1])
    results = {"before": {"mean_reward": 0}, "after": {"mean_reward": 1}}
    best = {"grpo": {"step": 4, "mean_reward": 0.75}}
    folder.write_json(summary, {"evaluations": results, "steps": 6, "best": best})
    return folder


class Quiz(spicegym.TextEnv):
    """Two turns. The second draws a picture, and has two pupils repeat the action."""

    role, num_tasks = "teacher", 2

    def begin(self, task):
        self.turns = 0
        return f"Lesson {task}."

    def respond(self, action):
        self.turns += 1
        if self.turns == 1:
            return spicegym.Outcome(0.25, "Go on.", done=False)
        self.attach("board.png", png(33))
        self.add_children([episode(f"pupil of {action}", paid, "class", role="pupil") for paid in (0, 1)])
        return spicegym.Outcome(-0.5, "Class dismissed.", info={"mood": "calm"})


def play_quiz():
    """Two groups of two teachers, each with its own last action, and then their pupils."""
    numbers = iter(range(99))
    with Runner(Quiz, lambda _: f"remark {next(numbers)}") as runner:
        return [one for group in runner.collect(2, 2) for one in group]


def write_search(path, budget=3):
    folder = start(path, settings={"scaffold": "aide", "budget": budget})
    nodes = [
        Node("rate = 1\nsteps = 9"),
        Node("rate = ?\nsteps = 9", 0, "Try this.", "SyntaxError", works=False, cost=1),
        Node(f"rate = 2\nsteps = 9\n# {HOSTILE}", 1, "Mended.", "Faster.", fsr=0.75, cost=1),
        Node("rate = 1\nsteps = 99", 0, "Or this.", "Slower.", fsr=-0.5, cost=1),
    ]
    folder.write_json("tree.json", asdict(Tree(nodes)))
    return folder.path
