import copy
import errno
import json
import multiprocessing
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from spicegym.corpus import index, open_corpus, reader
from spicegym.errors import InfrastructureError

TEXTS = [f"This is row {number}." for number in range(200)]


def write(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def texts(corpus):
    return [passage.text for passage in corpus.passages("all")]


def open_as_a_new_process(path):
    reader._opened.clear()
    return open_corpus(path)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPICEGYM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def large(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(reader, "IN_MEMORY_BELOW", 0)
    return write(tmp_path / "corpus.jsonl", TEXTS)


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Counts the indexes built, in forked processes too."""
    log, finish = tmp_path / ".builds", index.Builder.finish

    def counted(self):
        with log.open("a") as file:
            file.write("x")
        return finish(self)

    monkeypatch.setattr(index.Builder, "finish", counted)
    return lambda: len(log.read_text())


def test_a_small_corpus_needs_no_cache_and_its_pickle_needs_no_files(tmp_path, cache):
    path = write(tmp_path / "small.jsonl", TEXTS)
    stored = pickle.dumps(open_corpus(path).passages("all"))
    path.unlink()
    assert [passage.text for passage in pickle.loads(stored)[-3:]] == TEXTS[-3:]
    assert not cache.exists()


def test_an_index_is_built_once_and_shared(large, builds):
    corpus = open_corpus(large)
    assert open_corpus(large) is corpus is copy.deepcopy(corpus)
    assert texts(open_as_a_new_process(large)) == TEXTS
    stored = pickle.dumps(corpus.passages("test"))
    reader._opened.clear()
    assert list(pickle.loads(stored)) == list(corpus.passages("test"))
    assert len(stored) < 1000
    assert builds() == 1


def test_a_cache_inside_the_corpus_is_not_part_of_it(large):
    assert texts(open_corpus(large.parent)) == TEXTS
    assert not open_corpus(large.parent).skipped


def test_a_change_of_equal_size_and_date_replaces_the_index(large, cache):
    old, status = open_corpus(large), large.stat()
    write(large, TEXTS[::-1])
    os.utime(large, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (texts(open_corpus(large)), texts(old)) == (TEXTS[::-1], TEXTS)
    assert len(list(cache.rglob("*.index"))) == 1
    with pytest.raises(InfrastructureError, match="changed while it was in use"):
        pickle.loads(pickle.dumps(old))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"row 77", b"row 78"),
        lambda data: data[:500] + bytes(len(data) - 1000) + data[-500:],
        lambda data: data[:500] + b"\xff" * (len(data) - 1000) + data[-500:],
    ],
)
def test_a_damaged_index_is_built_again(large, cache, builds, damage):
    open_corpus(large)
    (path,) = cache.rglob("*.index")
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        assert texts(open_as_a_new_process(large)) == TEXTS
    assert builds() == 2


def test_an_index_that_is_cut_short_while_open_is_built_again(large, cache):
    corpus = open_corpus(large)
    os.truncate(next(cache.rglob("*.index")), 100)
    assert texts(corpus) == TEXTS


def read_all(path):
    return texts(open_corpus(path))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_and_threads_that_open_at_once_build_one_index(large, builds):
    with multiprocessing.get_context("fork").Pool(3) as processes, ThreadPoolExecutor(3) as threads:
        elsewhere = processes.map_async(read_all, [large] * 3)
        assert [*threads.map(read_all, [large] * 3), *elsewhere.get(60)] == [TEXTS] * 6
    assert builds() == 1


def test_an_unwritable_cache_warns_and_the_corpus_still_opens(large, cache, caplog):
    cache.write_text("a file where the folder should be")
    assert texts(open_corpus(large)) == TEXTS
    assert "Set SPICEGYM_CACHE" in caplog.text


def test_a_full_disk_is_named_and_leaves_no_index(large, cache, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with (
        monkeypatch.context() as patch,
        pytest.raises(InfrastructureError, match=r"No space.*SPICEGYM_CACHE"),
    ):
        patch.setattr(os, "fsync", full)
        open_corpus(large)
    assert {path.suffix for path in (cache / "corpora").iterdir()} <= {".lock"}
    assert texts(open_corpus(large)) == TEXTS


def test_an_index_is_private_and_replaces_the_draft_of_a_killed_build(large, cache):
    open_corpus(large)
    (path,) = cache.rglob("*.index")
    path.unlink()
    draft = path.with_name(f".{path.name}.draft")
    draft.mkdir()
    (draft / "half").write_text("Left by a killed process.")

    assert texts(open_as_a_new_process(large)) == TEXTS
    assert path.stat().st_mode & 0o777 == 0o600
    assert not draft.exists()


def test_splits_do_not_depend_on_how_much_is_held_at_once(large, monkeypatch):
    rows = [{"text": f"Text {n % 70}.", "title": n % 90 if n < 200 else None} for n in range(300)]
    large.write_text(json.dumps(rows + [{"text": f"Copy {n // 2}.", "title": -n} for n in range(2, 80)]))
    expected = [passage.text for passage in open_corpus(large).passages("test")]
    monkeypatch.setattr(index, "_CHUNK", 4)
    moved = large.rename(large.with_name("moved.jsonl"))
    assert [passage.text for passage in open_corpus(moved).passages("test")] == expected


def test_the_text_is_not_held_in_memory(large):
    open_corpus(large)
    write(large, (f"{number} " + "abcdefghij " * 110 for number in range(5000)))
    tracemalloc.start()
    open_corpus(large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.stat().st_size * 0.6
