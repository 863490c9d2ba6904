"""The layout, the wheel and the examples."""

import ast
import graphlib
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import threading
import venv
from pathlib import Path

import pytest

import spicegym
from support import Letters, modules

ROOT = Path(__file__).parent.parent
# Each may import those before it. "base" is every module at the top of the package but the registry.
LAYERS = [
    *("base", "runs", "llm", "containers", "rewards", "envs", "world_models", "agents", "benchmarks"),
    *("training", "recipes", "registry", "cli"),
]


def layer_of(module):
    name = module.split(".")[1]
    return LAYERS.index(name if name in LAYERS else "base")


@pytest.fixture(scope="module")
def imports():
    """For each module, those that it names: in an import at any depth, or in a string."""
    paths = modules()

    def module_of(name):
        return name if name in paths else module_of(name.rpartition(".")[0])

    def named_in(node):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            return [f"{node.module}.{alias.name}" for alias in node.names]
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        texts = re.findall(r"^spicegym\.[\w.]+", node.value) if is_text else []
        return [text for text in texts if module_of(text) != "spicegym"]  # A container's label names none.

    found = {}
    for module, path in paths.items():
        names = (name for node in ast.walk(ast.parse(path.read_text("utf-8"))) for name in named_in(node))
        found[module] = {module_of(name) for name in names if name.split(".")[0] == "spicegym"} - {module}
    del found["spicegym"]  # It offers every public name, and nothing may import it.
    return found


def test_imports_run_one_way(imports):
    assert not [module for module, named in imports.items() if "spicegym" in named]
    upward = [(a, b) for a, named in imports.items() for b in named if layer_of(b) > layer_of(a)]
    assert not upward
    assert not [a for a in imports if "containers" in a and any(".llm" in b for b in imports[a])]
    graphlib.TopologicalSorter(imports).prepare()  # It raises on a circle.


def test_the_recipes_folder_holds_only_methods():
    assert all(spicegym.recipes.open_recipe(name) for name in spicegym.recipes.TRAINING)
    assert all(spicegym.recipes.open_data_recipe(name) for name in spicegym.recipes.DATA)


def test_a_grpo_step_passes_through_at_most_25_files(tiny, tmp_path):
    package, files = str(Path(spicegym.__file__).parent), set()

    def note(frame, event, _):
        if event == "call" and steps == [1] and frame.f_code.co_filename.startswith(package):
            files.add(frame.f_code.co_filename.removeprefix(package))

    steps = []
    settings = {
        "steps": 3,
        "eval_episodes": 0,
        "max_new_tokens": 5,
        "callbacks": lambda line: steps.append(line["step"]),
    }
    threading.setprofile(note)
    sys.setprofile(note)
    try:
        run = spicegym.recipes.train("grpo", env=Letters, model=tiny(), out=tmp_path, **settings)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert run.metrics[1]["trained_tokens"] and "/agents/learners/grpo.py" in files
    assert len(files) <= 25, sorted(files)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The contents of a wheel that is built through the source distribution."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    links = [path.name for path in (ROOT / "src/spicegym").iterdir() if path.is_symlink()]
    for folder in ("src", "experiments", *links):
        skipped = shutil.ignore_patterns("__pycache__", "*.egg-info", ".*")
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=skipped)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True, capture_output=True
    )
    shutil.unpack_archive(next((source / "dist").glob("*.whl")), site, "zip")
    return site


def files_in(folder):
    walked = (
        (Path(at), names) for at, _, names in os.walk(folder, followlinks=True) if "__pycache__" not in at
    )
    return {(at / name).relative_to(folder) for at, names in walked for name in names if name[0] != "."}


def test_the_wheel_holds_every_file_and_works_outside_the_checkout_without_torch(site, tmp_path):
    assert files_in(site / "spicegym") == files_in(ROOT / "src/spicegym")
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["spicegym"]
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


@pytest.mark.parametrize("install", ["editable", "wheel"])
def test_pyright_resolves_every_public_name(site, tmp_path, install):
    page = (ROOT / "docs/reference/python.md").read_text("utf-8")
    names = re.findall(r"(?m)^### `(\S+)\.(\w+)`", page)
    lines = [f"from {module} import {name}" for module, name in names]
    lines += ["import spicegym.envs", "reveal_type(spicegym.recipes.train('grpo', out='a').model)"]
    (tmp_path / "script.py").write_text("\n".join([*lines, "from spicegym.recipes import absent"]))
    shutil.copy(ROOT / "examples/new_method.py", tmp_path)
    # An environment of its own, so that nothing but this install can be found.
    venv.create(tmp_path / ".venv")
    (packages,) = tmp_path.glob(".venv/lib/*/site-packages")
    if install == "wheel":
        shutil.copytree(site, packages, dirs_exist_ok=True)
    else:
        (packages / "__editable__.spicegym.pth").write_text(str(ROOT / "src"))
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", ".venv/bin/python"]
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    output = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True).stdout
    revealed, absent = (each["message"] for each in json.loads(output)["generalDiagnostics"])
    assert revealed.endswith('is "str"') and "absent" in absent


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
