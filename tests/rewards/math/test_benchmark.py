import json

import pytest

from experiments import grader


def test_the_benchmark_counts_none_as_no_and_reports_false_yes(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(grader.importlib.util, "find_spec", lambda _: None)
    rows = [("1/2", "0.5", True), ("1", "1.0", False), ("1", r"\unknown", False), ("1", r"\unknown", True)]
    lines = [
        json.dumps({"gold": gold, "answer": answer, "equivalent": label}) for gold, answer, label in rows
    ]
    (tmp_path / "pairs_tiny.jsonl").write_text("\n".join(lines))
    grader.main([str(tmp_path)])
    assert "tiny spicegym right 2/4 50.0% false yes 1/2 undecided 2" in " ".join(
        capsys.readouterr().out.split()
    )


def test_a_folder_without_pairs_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="2"):
        grader.main([str(tmp_path)])
