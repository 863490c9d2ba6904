"""What the README and the manual show is what happens."""

import builtins
import contextlib
import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from spicegym import benchmarks, recipes
from spicegym.benchmarks.evaluation import suites
from spicegym.benchmarks.evaluation.plan import EvalSettings
from spicegym.cli.commands import app
from spicegym.factory import EnvFactory
from spicegym.llm.remote.addresses import Address
from spicegym.llm.specs import is_server
from spicegym.registry import registered_ids
from spicegym.settings import SamplingSettings
from support import REAL_MODEL

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs/guides").glob("*.md"))]
TRAIN, EVALUATE = recipes.train, benchmarks.evaluate
SHORT = {"warmup_steps": 1, "warmup_tasks": 1, "tasks_per_step": 1, "group_size": 2, "max_new_tokens": 2}
SHORT |= {"eval_episodes": 1, "unseen_episodes": 0}


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


EPISODES = [
    block
    for page in sorted((ROOT / "docs/environments").glob("*.md"))
    for block in blocks(page, "console")
    if block.startswith("$ spicegym play")
]


@pytest.fixture
def spicegym(monkeypatch, capsys, tmp_path):
    """Runs a command in an empty folder, and returns what a terminal would show."""
    monkeypatch.chdir(tmp_path)

    def run(arguments, typed=()):
        lines = iter(typed)

        def read(prompt):
            if (line := next(lines, None)) is None:
                raise EOFError
            print(prompt + line)
            return line

        monkeypatch.setattr(builtins, "input", read)
        assert not app(arguments, standalone_mode=False), arguments
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("episode", EPISODES, ids=lambda episode: episode.split()[3])
def test_an_example_episode_is_real(spicegym, episode):
    """In the manual, … stands for what is left out."""
    command, _, transcript = episode.partition("\n")
    shown = spicegym(shlex.split(command)[2:], re.findall(r"^[>.] (.*)", transcript, re.MULTILINE))
    pattern = ".*".join(map(re.escape, transcript.split("…")))
    assert re.match(f"{pattern}Episode over", shown, re.DOTALL), shown


class Reader:
    """Follows a page, with a tiny model in place of the real one, and short runs in place of long ones.

    A block that starts with a file's name is saved. One that starts with "# Needs" is only checked.
    """

    def __init__(self, spicegym, model, monkeypatch):
        self.spicegym, self.model, self.monkeypatch = spicegym, model, monkeypatch
        self.servers, self.swaps = contextlib.ExitStack(), {REAL_MODEL: model}
        self.shown = ""

    def follow(self, language, block):
        for written, swapped in self.swaps.items():
            block = block.replace(written, swapped)
        if name := re.match(r"# (\w+\.py)\n", block):
            Path(name[1]).write_text(block, encoding="utf-8")
        elif language == "python":
            exec(block, {"__name__": "__main__"})
        else:
            lines = (shlex.split(line) for line in re.sub(r"(?m)(^|\s)# .*|\\\n", " ", block).splitlines())
            for words in filter(None, lines):
                self.check(words) if block.startswith("# Needs ") else self.run(words)

    def run(self, words):
        match words:
            case ["spicegym", "serve", *arguments]:
                self.serve(arguments)
            case ["spicegym", *arguments]:
                self.shown += self.spicegym(arguments)
            case ["make", target]:
                # Tests install nothing. The other targets are this suite, and a script with its own tests.
                command = ["make", "--dry-run", "--assume-old=install", "-C", ROOT, target]
                planned = subprocess.run(command, check=True, capture_output=True, text=True).stdout
                for line in re.findall(r"(?m)^\S*/bin/(spicegym (?:.*\\\n)*.*)", planned):
                    self.follow("sh", line)
            case ["pip", "install", *wanted]:
                assert all(map(importlib.metadata.version, wanted))
            case _:
                pytest.fail(f"This test cannot run {words}.")

    def serve(self, arguments):
        command = [sys.executable, "-m", "spicegym.cli", "serve", *arguments, "--port=0"]
        server = self.servers.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.servers.callback(server.terminate)
        announcement = server.stderr.readline()
        address = re.search(r"127\.0\.0\.1:\d+", announcement)
        assert address, announcement
        self.swaps["127.0.0.1:8000"] = address[0]

    def check(self, words):
        """Parses a command and its settings, and stops before it would reach a server or the Hub."""
        if words[:2] == ["accelerate", "launch"]:
            from accelerate.commands.launch import launch_command_parser

            launch = launch_command_parser().parse_args(words[2:])
            assert launch.module and launch.training_script == "spicegym.cli"
            words = ["spicegym", *launch.training_script_args]
        assert words[0] == "spicegym" and words[1] in ("train", "eval")
        with self.monkeypatch.context() as patch, pytest.raises(Checked):
            patch.setattr("spicegym.training.recipe._count_parameters", lambda model: 0)
            patch.setattr("spicegym.training.recipe.load", Address.parse)
            patch.setattr(recipes, "train", TRAIN)
            patch.setattr(recipes, "run_recipe", check_training)
            patch.setattr(benchmarks, "evaluate", check_evaluation)
            self.spicegym(words[1:])


class Checked(Exception):
    """A command was found sound, and was not run."""


def check_training(recipe, config, launch):
    EnvFactory(config.env, config.env_args)
    raise Checked


def check_evaluation(env, model, *, env_args, split, episodes, samples, out, resume, **settings):
    EvalSettings.parse(settings)
    suites._chosen_sets(env_args) if env == suites.REASONING else EnvFactory(env, env_args)
    Address.parse(model)
    for role in filter(is_server, env_args.values()):
        table = dict(role) if isinstance(role, dict) else {"model": role}
        Address.parse(table.pop("model"))
        SamplingSettings.parse(table)
    raise Checked


@pytest.fixture
def reader(spicegym, tiny, monkeypatch):
    def train(recipe, **given):
        known = recipes.open_recipe(recipe)[0].settings.model_fields
        short = {key: value for key, value in SHORT.items() if key in known}
        steps = 2 if given.get("resume") else 1
        return TRAIN(recipe, **given | short | {"model": tiny(), "steps": steps})

    def evaluate(env, model, **given):
        few = {"episodes": 2} if given.get("episodes") else {}
        return EVALUATE(env, model, **given | few | {"max_new_tokens": 2})

    monkeypatch.setattr(recipes, "train", train)
    monkeypatch.setattr(benchmarks, "evaluate", evaluate)
    mini = [replace(entry, episodes=1) for entry in suites.SUITES["Suite-Mini-v0"]]
    monkeypatch.setitem(suites.SUITES, "Suite-Mini-v0", mini)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Path("my_papers").mkdir()
    for article in sorted((ROOT / "envs/spice/articles").iterdir())[:4]:
        shutil.copy(article, "my_papers")
    reader = Reader(spicegym, tiny(), monkeypatch)
    with reader.servers:
        yield reader


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_code_runs_in_order_and_makes_what_it_names(page, reader):
    text = page.read_text("utf-8")
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text)
    assert {language for language, _ in found} <= {"sh", "python"}
    for language, block in found:
        reader.follow(language, block)
    assert all(Path(path).exists() for path in re.findall(r"`(runs/[\w./]+)`", text))
    assert all(expected in reader.shown for expected in re.findall(r"Expect `(.*?)`", text))
    assert page.stem != "README" or "Held-out success" in reader.shown


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_every_example_has_a_test(example):
    assert any(example.name in test.read_text("utf-8") for test in (ROOT / "tests").rglob("test_*.py"))


def test_every_environment_has_an_example_episode():
    assert set(registered_ids()) <= {episode.split()[3] for episode in EPISODES}
