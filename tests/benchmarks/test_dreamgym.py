import json
from xml.etree import ElementTree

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
    assert len(ElementTree.parse(tmp_path / "dreamgym.svg").findall(".//{*}circle")) == 5


def test_every_experiment_has_valid_settings():
    for recipe, settings in dreamgym.RUNS.values():
        assert configured(recipe, None, None, {}, settings, None).env == "Shop-v0"
