"""What the README and the manual show is what happens."""

import builtins
import re
import shlex
import shutil
from pathlib import Path

import pytest

from spicegym.cli.commands import app
from spicegym.registry import registered_ids

ROOT = Path(__file__).parent.parent
TRAINING = "steps=1 warmup_steps=1 tasks_per_step=1 group_size=2 max_new_tokens=2 eval_episodes=0"


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


EPISODES = [
    block
    for page in sorted((ROOT / "docs").glob("*.md"))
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


def test_the_readmes_commands_run_in_order(spicegym, tiny):
    Path("my_papers").mkdir()
    for article in sorted((ROOT / "envs" / "spice" / "articles").iterdir())[:4]:
        shutil.copy(article, "my_papers")
    Path("questions.csv").write_text("question,answer\nWhat is two and two?,4\n")
    smaller = {
        "train": ["--model", tiny(), *(f"--set={pair}" for pair in TRAINING.split())],
        "eval": ["--episodes=1", "--set=max_new_tokens=2"],
    }
    lines = "".join(blocks(ROOT / "README.md", "sh")).replace("\\\n", "").splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("spicegym ")]
    assert {"train", "eval", "play"} <= {command[0] for command in commands}
    for command in commands:
        assert spicegym(command + smaller.get(command[0], [])), command
    assert Path("runs/a/model/config.json").is_file()


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_every_example_has_a_test(example):
    assert any(example.name in test.read_text("utf-8") for test in (ROOT / "tests").rglob("test_*.py"))


def test_every_environment_has_an_example_episode():
    assert set(registered_ids()) <= {episode.split()[3] for episode in EPISODES}
