import json
import os
import subprocess
import sys

import pytest

import support
from spicegym import InputError
from spicegym.errors import require_extra
from spicegym.factory import EnvFactory


def python(code, **variables):
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | variables
    )
    assert result.returncode == 0, result.stderr
    return result


def test_importing_registers_ids_and_loads_nothing_heavy():
    python(
        "import sys, gymnasium, spicegym; assert 'SPICE-Corpus-v0' in gymnasium.registry; "
        "assert not {'torch', 'pydantic', 'sympy', 'asyncio', 'spicegym.envs'} & set(sys.modules)"
    )


def test_a_package_adds_ids_lazily_and_a_broken_one_only_warns(tmp_path):
    (tmp_path / "extra-1.0.dist-info").mkdir()
    (tmp_path / "extra-1.0.dist-info" / "METADATA").write_text("Name: extra\nVersion: 1.0\n")
    (tmp_path / "extra-1.0.dist-info" / "entry_points.txt").write_text(
        "[spicegym.envs]\nLetters-v0 = support:Letters\nbroken = absent_module\nseveral = several:add\n"
    )
    (tmp_path / "several.py").write_text(
        "import gymnasium\ndef add(): gymnasium.register('P-v0', 'support:Plain')"
    )
    result = python(
        "import sys, gymnasium, spicegym; assert 'support' not in sys.modules; "
        "print(spicegym.registry.registered_ids(), gymnasium.make('Letters-v0').reset(seed=0)[0])",
        PYTHONPATH=f"{tmp_path}{os.pathsep}{support.__file__.removesuffix('support.py')}",
    )
    assert "'Letters-v0', 'P-v0'] Task" in result.stdout and "'broken' was skipped" in result.stderr


@pytest.mark.parametrize("source", [f"{support.__file__}:Letters", "support:Letters", support.Letters])
def test_a_class_serves_wherever_an_id_does(source):
    assert EnvFactory(source, {"max_turns": 3}).given(split="test")().split == "test"


def test_a_plain_environment_gets_only_the_arguments_that_it_accepts():
    assert EnvFactory(support.Plain).given(split="test").arguments == {}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.py:Env", "no Python file"),
        ("absent_module:Env", "Cannot import"),
        ("support:Leters", "Did you mean 'Letters'"),
        (support.Plain(), "not an instance"),
    ],
)
def test_a_bad_environment_name_says_why(source, message):
    with pytest.raises(InputError, match=message):
        EnvFactory(source)


def test_a_missing_extra_names_its_install_command():
    with pytest.raises(ImportError, match=r'pip install "\.\[train\]"'):
        require_extra("train", "Training", "absent_module")


def test_the_public_modules_need_no_import_of_their_own():
    code = "import spicegym; spicegym.spaces.UnicodeText, spicegym.corpus.Corpus, spicegym.intervals.interval"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("origin", "wanted"),
    [
        ({"dir_info": {}}, '".[ray]"'),
        ({"archive_info": {}}, '"spicegym[ray] @ file:///source"'),
        ({"vcs_info": {"vcs": "git", "commit_id": "abc"}}, '"spicegym[ray] @ git+file:///source@abc"'),
    ],
)
def test_a_missing_extra_is_installed_from_where_spicegym_came(origin, wanted, tmp_path, monkeypatch):
    (record := tmp_path / "spicegym-0.1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: spicegym\nVersion: 0.1\n")
    (record / "direct_url.json").write_text(json.dumps({"url": "file:///source", **origin}))
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError) as raised:
        require_extra("ray", "It", "an_absent_module")
    assert str(raised.value).endswith(f"pip install {wanted}")
