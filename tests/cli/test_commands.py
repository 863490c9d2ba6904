import io
import json
import logging
import signal
import sys

import pytest

import support
from spicegym.cli import main
from spicegym.cli.options import parse_pairs
from spicegym.cli.output import show


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "stderr", sys.stderr)
    log = logging.getLogger("spicegym")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))

    def run(command, stdin=""):
        monkeypatch.setattr(sys, "argv", ["spicegym", *command.split()])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    on_sigterm = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, on_sigterm)


def test_list(cli):
    assert "SPICE-Corpus-v0" in cli("list")[1].splitlines()
    assert json.loads(cli("list --json")[1]) == cli("list")[1].split()


def test_play_takes_actions_of_several_lines(cli, tmp_path):
    (tmp_path / "t.csv").write_text("question,answer\nWhat is two and two?,4\n")
    code, out, _ = cli("play SPICE-Corpus-v0 --arg tasks=t.csv", "Let me think.\\\nAnswer: 4\n")
    assert code == 0 and "two and two" in out and "Total reward: 1" in out
    assert "Left early" in cli("play SPICE-Corpus-v0")[1]


def test_eval_prints_one_object_and_progress_apart(cli):
    code, out, err = cli("eval SPICE-Corpus-v0 --model expert --episodes 5 --json")
    result = json.loads(out)
    assert code == 0 and "5/5" in err and "remaining" in err
    assert [result[key] for key in ("mean_reward", "success_rate", "episodes", "errors")] == [1, 1, 5, 0]
    assert 0 < result["ci95"][0] < result["ci95"][1] == 1


def test_eval_rescore_and_compare(cli):
    code, out, _ = cli("eval support:Letters --model support:parrot --samples 2 --out a")
    assert code == 0 and all(word in out for word in ("pass@2", "pass^2", "turns", "12 scored, 0 errors"))
    assert (
        cli("rescore a")[:2]
        == cli("eval support:Letters --model support:parrot --samples 2 --out a --resume")[:2]
        == (0, out)
    )
    cli("eval support:Letters --model expert --out b")
    assert "The second run's reward is higher" in cli("compare a b")[1]
    assert json.loads(cli("compare a b --json")[1])["better"] == 6


def test_one_task_is_not_given_an_endless_interval(cli):
    out = cli("eval support:Letters --model expert --episodes 1")[1]
    assert "one task gives no interval" in out and "inf" not in out


def test_train_prints_before_and_after(cli, tiny):
    sets = "--set steps=1 --set eval_episodes=2 --set max_new_tokens=3"
    code, out, _ = cli(f"train grpo --env {support.__file__}:Letters --model {tiny()} --out run {sets}")
    assert code == 0 and "before" in out and "after" in out and out.count("95% interval") == 2
    assert "run/report.html" in out


def test_report(cli, tmp_path):
    cli("eval SPICE-Corpus-v0 --model expert --episodes 2 --out a")
    assert cli("report a --out pages/a.html") == (0, f"The report is in {tmp_path}/pages/a.html\n", "")
    assert "SPICE-Corpus-v0 · expert" in (tmp_path / "pages" / "a.html").read_text(encoding="utf-8")


def test_doctor(cli):
    code, out, _ = cli("doctor")
    assert code == 0 and "ready, on" in out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval SPICE-Corpus-v1 --model expert", "Did you mean 'SPICE-Corpus-v0'"),
        ("eval SPICE-Corpus-v0 --model expert --arg corpus=.", "corpus"),
        ("eval SPICE-Corpus-v0 --model expert --arg open_book=maybe", "true or false"),
        ("eval SPICE-Corpus-v0 --model expert --set temperature", "KEY=VALUE"),
        ("eval SPICE-Corpus-v0 --model expert --set temperatur=1", "Did you mean 'temperature'"),
        ("eval SPICE-Corpus-v0 --model expert --episodes 0", "at least 1"),
        ("eval SPICE-Corpus-v0 --model ./absent", "no model folder"),
        ("eval support:Plain --model expert --split tset", "Did you mean 'test'"),
        ("eval Principia-Math-v0 --model expert --arg levle=2", "Did you mean 'level'"),
        ("eval Suite-Mini --model expert", "Did you mean 'Suite-Mini-v0'"),
        ("compare a b", "holds no run"),
        ("play CartPole-v1", "must return (text, info)"),
        ("train absent.toml --out run", "Cannot read absent.toml"),
        ("train spice --out run --set model=x", "not a setting"),
    ],
)
def test_bad_input_exits_2_with_one_line(cli, command, message):
    code, out, err = cli(command)
    assert (code, out, err.count("\n")) == (2, "", 1) and message in err


def test_values_take_their_natural_types():
    pairs = ["a=1e-5", "b=False", 'c=["x"]', "d={enable_thinking = false}", "e=nan", "corpus=2024", "f=x=y"]
    expected = [1e-5, False, ["x"], {"enable_thinking": False}, "nan", "2024", "x=y"]
    assert list(parse_pairs("--set", pairs).values()) == expected


def test_a_models_text_cannot_command_the_terminal(capsys):
    show("\x1b[2J[bold]hi")
    assert capsys.readouterr().out == "\\x1b[2J[bold]hi\n"


KEYED = """
import sys, spicegym

class Keyed(spicegym.TextEnv):
    num_tasks = 2

    def __init__(self, split="all", api_key="", db_password="", serp_key="", login="", db="", headers=""):
        super().__init__(split=split)
        assert "secret" not in f"{api_key}{db_password}{serp_key}{login}{db}{headers}"

    def begin(self, task):
        print("\\x1b[33mWARN: loud\\x1b[0m", file=sys.stderr)
        return "Go."

    def respond(self, action):
        return spicegym.Outcome(1)

    def expert_action(self):
        return "Gone."
"""


@pytest.mark.parametrize(
    "argument",
    [
        "api_key=s3cr3t",
        "db_password=s3cr3t",
        "serp_key=s3cr3t0123456789ab",
        "login=sk-s3cr3t0123456789ab",
        "db=postgres://al:s3cr3t@localhost/a",
        'headers={"Authorization":"s3cr3t"}',
    ],
)
def test_a_secret_reaches_the_environment_and_no_file(cli, tmp_path, argument):
    (tmp_path / "keyed.py").write_text(KEYED)
    command = f"eval keyed.py:Keyed --model expert --out run --resume --arg {argument}"
    for _ in range(2):
        code, _, err = cli(command)
        assert code == 0
    assert cli("report run")[0] == 0
    assert not [path for path in (tmp_path / "run").rglob("*.*") if b"s3cr3t" in path.read_bytes()]
    code, _, err = cli("rescore run")
    assert code == 2 and "held a secret" in err


def test_colour_codes_go_only_to_a_terminal(cli, tmp_path):
    (tmp_path / "keyed.py").write_text(KEYED)
    err = cli("eval keyed.py:Keyed --model expert")[2]
    assert "WARN: loud" in err and "\x1b" not in err


@pytest.mark.parametrize("depth", [60, 5000])
def test_a_deeply_nested_argument_or_config_is_refused(cli, tmp_path, depth):
    (tmp_path / "a.toml").write_text(f"recipe = {'[' * depth}{']' * depth}")
    for command in (
        f"eval Shop-v0 --model expert --arg a={'[' * depth}{']' * depth}",
        "train a.toml --out run",
    ):
        code, _, err = cli(command)
        assert code == 2 and "limit is 50 levels" in err
