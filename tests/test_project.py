"""The layout, the wheel and the examples."""

import ast
import os
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import spicegym

ROOT = Path(__file__).parent.parent
# Each folder may import those before it.
LAYERS = [
    "core",
    "llm",
    "containers",
    "rewards",
    "envs",
    "world_models",
    "agents",
    "benchmarks",
    "recipes",
    "cli",
]
FOLDERS = [layer for layer in LAYERS if (ROOT / layer).is_dir()]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{name}" for name in names]
        yield from (name.split(".")[1] for name in names if name.startswith("spicegym."))


@pytest.mark.parametrize("layer", FOLDERS)
def test_a_folder_imports_only_the_layers_beneath_it(layer):
    forbidden = set(LAYERS[LAYERS.index(layer) + 1 :]) | ({"llm"} if layer == "containers" else set())
    for path in (ROOT / layer).rglob("*.py"):
        assert not forbidden.intersection(imported_layers(path)), path


def test_the_wheel_holds_every_file_and_works_outside_the_checkout_without_torch(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    expected = {
        f"spicegym/{path.relative_to(source).as_posix().removeprefix('core/')}"
        for path in source.rglob("*")
        if path.is_file()
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("spicegym/")} == expected
        wheel.extractall(site)
    code = (
        "import sys, spicegym.cli; sys.modules['torch'] = None; print(spicegym.__file__); "
        "print(spicegym.benchmarks.evaluate('SPICE-Corpus-v0', 'expert').success_rate); "
        "sys.argv = ['', 'train', 'spice', '--out', 'run']; spicegym.cli.main()"
    )
    variables = os.environ | {"PYTHONPATH": str(site)}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert result.stdout.split() == [str(site / "spicegym" / "__init__.py"), "1.0"]
    assert result.returncode == 2 and result.stderr.count("\n") == 1 and ".[train]" in result.stderr


def test_the_example_environment_rewards_its_expert_and_not_a_loop():
    env = f"{ROOT}/examples/new_environment.py:Bisect"
    assert spicegym.benchmarks.evaluate(env, "expert").success_rate == 1
    assert spicegym.benchmarks.evaluate(env, lambda _: "50").mean_reward < 0.3


def test_the_example_loop_runs(tiny, capsys):
    example = runpy.run_path(ROOT / "examples" / "new_advantage.py")
    assert example["by_rank"]([0, 100, 1, 1]) == [-0.75, 0.75, 0, 0]
    example["main"](tiny(), "1")
    assert capsys.readouterr().out.startswith("step 1:")


def test_the_readmes_python_runs():
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(program, names)
    assert names["terminated"] and names["observation"]
