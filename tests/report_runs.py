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


def record_step(folder, step, stage, episodes, **metrics):
    folder.append_episodes(episodes, {"step": step, "stage": stage})
    folder.append(METRICS, [{"step": step, "stage": stage, **metrics}])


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
