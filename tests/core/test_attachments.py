import json
from pathlib import Path

import pytest

import spicegym
from spicegym.benchmarks import evaluate
from spicegym.episode import MAX_BYTES_A_TURN, MAX_FILES_A_TURN, within_a_turns_limits
from spicegym.recipes import train
from spicegym.runs.attachments import AttachmentStore
from spicegym.runs.folder import RunFolder
from support import Letters, Plain, parrot

SMALL = {"tasks_per_step": 2, "group_size": 2, "max_new_tokens": 5, "eval_episodes": 0, "steps": 3}


class Scribe(Letters):
    def begin(self, task):
        self.attach("task.txt", f"task {task}".encode())
        return super().begin(task)

    def respond(self, action):
        self.attach("said.txt", f"said {action!a}".encode())
        return super().respond(action)


def plain_with(files):
    return type("Attaching", (Plain,), {"take_files": lambda self: files})


def episodes_in(folder):
    return [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines()]


def assert_holds_each_turns_files_and_no_others(folder):
    named = set()
    for episode in episodes_in(folder):
        first, second = episode["turns"]
        assert list(first["files"]) == ["task.txt", "said.txt"] and list(second["files"]) == ["said.txt"]
        assert (folder / first["files"]["task.txt"]).read_text() == f"task {episode['task']}"
        for turn in (first, second):
            assert (folder / turn["files"]["said.txt"]).read_text() == f"said {turn['action']!a}"
            named |= {folder / path for path in turn["files"].values()}
    assert named == set((folder / "attachments").iterdir())


def test_an_evaluation_keeps_one_copy_of_each_file(tmp_path):
    evaluate(Scribe, "expert", episodes=12, out=tmp_path)
    assert_holds_each_turns_files_and_no_others(tmp_path)
    assert len(list((tmp_path / "attachments").iterdir())) == Scribe.num_tasks + 1


def test_a_run_without_files_has_no_trace_of_them(tmp_path):
    evaluate(Letters, "expert", out=tmp_path)
    assert not (tmp_path / "attachments").exists() and "files" not in episodes_in(tmp_path)[0]["turns"][0]


def test_a_run_stopped_between_files_and_lines_resumes_with_none_lost_or_left(tiny, tmp_path, monkeypatch):
    append = RunFolder.append

    def stop_in_step_two(folder, name, records):
        if records[0]["step"] == 2:
            AttachmentStore(tmp_path).keep("said.txt", b"from a step that will be played differently")
            (tmp_path / "attachments" / ".half.draft").mkdir()
            raise KeyboardInterrupt
        append(folder, name, records)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "append", stop_in_step_two)
        train("grpo", out=tmp_path, env=f"{__file__}:Scribe", model=tiny(), checkpoint_every=1, **SMALL)
    train("grpo", out=tmp_path, resume=True)
    assert [episode["step"] for episode in episodes_in(tmp_path)] == [1] * 4 + [2] * 4 + [3] * 4
    assert_holds_each_turns_files_and_no_others(tmp_path)


def test_a_name_never_chooses_the_path(tmp_path):
    files = {"../../up.PNG": b"a", "/": b"b", "x.\0": b"c", "": b""}
    evaluate(plain_with(files), parrot, episodes=1, out=tmp_path / "run")
    paths = episodes_in(tmp_path / "run")[0]["turns"][0]["files"]
    assert {name: (tmp_path / "run" / path).read_bytes() for name, path in paths.items()} == files
    assert [(Path(path).parent.name, Path(path).suffix) for path in paths.values()] == [
        ("attachments", suffix) for suffix in (".png", ".bin", ".bin", ".bin")
    ]


def test_files_past_a_turns_limits_are_only_named():
    kept = within_a_turns_limits({"a": bytes(MAX_BYTES_A_TURN - 1), "b": b"xx", "c": b"x"})
    assert kept["a"] and kept["b"] is None and kept["c"] == b"x"
    many = within_a_turns_limits({str(number): b"x" for number in range(50)})
    assert len(many) == 50 and sum(content is not None for content in many.values()) == MAX_FILES_A_TURN


def test_a_run_at_its_limit_goes_on_and_warns_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("SPICEGYM_ATTACHMENTS_MIB", "1")
    files = {"a.bin": b"a" * 700_000, "b.bin": b"b" * 700_000}
    assert evaluate(plain_with(files), parrot, episodes=3, out=tmp_path).success_rate == 1
    for episode in episodes_in(tmp_path):
        paths = episode["turns"][0]["files"]
        assert (tmp_path / paths["a.bin"]).is_file() and paths["b.bin"] is None
    assert caplog.text.count("SPICEGYM_ATTACHMENTS_MIB") == 1


def test_text_for_content_and_a_bad_limit_are_input_errors(tmp_path, monkeypatch):
    with pytest.raises(spicegym.InputError, match="bytes"):
        evaluate(plain_with({"a.txt": "text"}), parrot, episodes=1)
    monkeypatch.setenv("SPICEGYM_ATTACHMENTS_MIB", "1 GB")
    with pytest.raises(spicegym.InputError, match="whole number of MiB"):
        evaluate(Scribe, "expert", out=tmp_path)
