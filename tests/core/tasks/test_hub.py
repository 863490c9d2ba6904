import json

import pytest

from spicegym.corpus import open_corpus
from spicegym.errors import InputError
from spicegym.tasks import read_tasks

datasets = pytest.importorskip("datasets")

CARD = """---
configs:
- config_name: easy
  default: true
  data_files: [{split: train, path: a.jsonl}, {split: test, path: b.jsonl}]
- config_name: hard
  data_files: [{split: test, path: c.jsonl}]
---
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    path = tmp_path / "quiz"
    path.mkdir()
    (path / "README.md").write_text(CARD)
    for name in "abc":
        (path / f"{name}.jsonl").write_text(
            json.dumps({"problem": name, "answer": 1, "text": f"Row {name}."})
        )
    return path


def test_config_and_split_are_named_after_the_data_set(folder):
    read = [
        read_tasks(f"hf:{folder}{ending}")[0]["question"] for ending in ("", "@test", ":hard", ":easy@test")
    ]
    assert read == ["a", "b", "c", "b"]
    with pytest.raises(InputError, match=r"one of its splits \(train, test\)"):
        read_tasks(f"hf:{folder}@dev")
    with pytest.raises(InputError, match=r"'esay' not found.*hf:NAME\[:CONFIG\]\[@SPLIT\]"):
        read_tasks(f"hf:{folder}:esay")


def test_a_corpus_follows_changes_to_a_local_data_set(folder):
    assert open_corpus(f"hf:{folder}").passages("all")[0].text == "Row a."
    (folder / "a.jsonl").write_text('{"problem": "a", "answer": 1, "text": "Rewritten."}')
    assert open_corpus(f"hf:{folder}").passages("all")[0].text == "Rewritten."


def test_a_folder_from_save_to_disk(tmp_path):
    datasets.Dataset.from_list([{"question": "a", "answer": "b"}]).save_to_disk(tmp_path)
    assert read_tasks(f"hf:{tmp_path}")[0].fields == {"question": "a", "answer": "b"}
