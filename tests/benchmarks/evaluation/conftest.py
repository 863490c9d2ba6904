import json
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def tasks(tmp_path):
    path = tmp_path / "tasks.csv"
    path.write_text("question,answer\n" + "".join(f"Say {n},{n}\n" for n in range(10)))
    return {"tasks": path}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def old_run(tmp_path):
    """Of format 1, and without its replies.jsonl: 4 episodes of `Letters`, of which task 3's failed."""
    return shutil.copytree(Path(__file__).with_name("first_format"), tmp_path / "old")


@pytest.fixture
def records():
    return lambda folder: [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines()]
