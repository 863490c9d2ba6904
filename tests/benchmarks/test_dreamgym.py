import json
import math
from xml.etree import ElementTree

import pytest

from experiments import dreamgym
from spicegym.benchmarks.evaluation import Evaluation
from support import configured


def write_run(folder, steps, rewards):
    folder.mkdir()
    lines = [json.dumps({"stage": stage, "real_steps": count}) for stage, count in steps]
    (folder / "metrics.jsonl").write_text("\n".join(lines))
    results = {k: Evaluation(r, (r, r), r, (r, r), 1, 1, 0, 0, {}).as_dict() for k, r in rewards.items()}
    (folder / "summary.json").write_text(json.dumps({"evaluations": results}))
    (folder / "fidelity.md").write_text("")


def test_the_report_places_each_evaluation_and_skips_finished_runs(tmp_path, capsys):
    write_run(tmp_path / "dream-0", [("warm-up", 100), ("dream", 100)], {"before": 0.2, "after": 0.7})
    real = [("warm-up", 100), ("real", 500), ("real", 1000), ("real", 2000)]
    write_run(tmp_path / "real", real, {"before": 0.2, "real 2": 0.6, "after": 0.8})
    dreamgym.main([str(tmp_path), "dream-0", "real", "report"])
    printed = capsys.readouterr().out
    assert "| real | real 2 | 1,000 | 0.600" in printed and "Share: 5.0% to 10.0%" in printed
    plot = ElementTree.parse(tmp_path / "dreamgym.svg")
    real, dream = (
        plot.findall(f".//*[@id='points {title}']//{{*}}use") for title in ("real only", "dream only")
    )
    assert (len(real), len(dream)) == (3, 2) and len({dot.get("x") for dot in dream}) == 1
    first, second, third = (float(dot.get("x")) for dot in real)
    assert (third - second) / (second - first) == pytest.approx(math.log10(2))


def test_an_unknown_run_is_named_before_any_starts(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        dreamgym.main([str(tmp_path), "real", "dream0"])
    assert "dream-0" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_every_experiment_has_valid_settings():
    for recipe, settings in dreamgym.RUNS.values():
        assert configured(recipe, None, None, {}, settings, None).env == "Shop-v0"
