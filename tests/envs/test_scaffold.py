"""`spicegym new`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import spicegym
from spicegym.cli.commands import app
from spicegym.envs.scaffold import new_package


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_package_installs_and_passes_its_own_tests_which_audit_it(tmp_path, capsys):
    def python(*arguments):
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        result = subprocess.run(
            [sys.executable, "-m", *arguments], env=variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    assert not app(["new", "word-sums"], standalone_mode=False)
    assert "spicegym check WordSums-v0" in capsys.readouterr().out
    python(
        "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target=site", "./word-sums"
    )
    assert "2 passed" in python("pytest", "word-sums")
    assert "WordSums-v0" in python("spicegym.cli", "list").split()


@pytest.mark.parametrize("name", ["word_sums", "WordSums", "WordSums-v0", "deep/er/word-sums"])
def test_each_way_to_write_a_name_gives_a_working_environment(name):
    package = new_package(name)
    assert package.env_id == "WordSums-v0" and package.source == f"{name}/word_sums/env.py:WordSumsEnv"
    assert spicegym.benchmarks.evaluate(package.source, "expert", episodes=2).success_rate == 1


@pytest.mark.parametrize("name", ["two words", "3d", "é", "x" * 51, "class", "json", "shop", "tests", "a.b"])
def test_a_name_that_cannot_work_is_refused_and_nothing_is_written(name, tmp_path):
    with pytest.raises(spicegym.InputError, match=r"cannot name|is taken"):
        new_package(name)
    assert not any(tmp_path.iterdir())


def test_only_an_empty_folder_is_written_into():
    Path("sums").mkdir()
    new_package("sums")
    Path("sums/sums/env.py").write_text("mine")
    with pytest.raises(spicegym.InputError, match="already exists"):
        new_package("sums")
    assert Path("sums/sums/env.py").read_text() == "mine"
