import functools
import gc
import os
import re
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import verdicts
from support import DOCKER, save_tiny_model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_configure(config):
    if verdicts.FOLDER not in os.environ:  # Workers inherit it.
        folder = tempfile.TemporaryDirectory(prefix="verdicts-")
        os.environ[verdicts.FOLDER] = folder.name
        config.add_cleanup(folder.cleanup)
    verdicts.share_verdicts()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Each worker of each stage imports everything. Compiling and collecting garbage took 40% of that."""
    gc.disable()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "dont_write_bytecode", False)
            return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep in one process the tests that share a file's fixtures, or a real engine's weights."""
    for item in items:
        on_engine = re.search(r"real[ _](sglang|vllm|engine)", item.name)
        engine = "vllm" if "vllm" in item.name else "sglang"
        group = item.name if item.get_closest_marker("audit") else item.path.stem
        item.add_marker(pytest.mark.xdist_group(engine if on_engine else re.sub(r"\W", "", group)))
        if on_engine:
            item.add_marker(pytest.mark.distributed)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SPICEGYM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """A tiny run syncs dozens of times, and only a power cut could tell. The descriptor is still checked."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(scope="session", autouse=True)
def sandbox_of_the_tests(tmp_path_factory):
    """Code runs in the Docker engine that SPICEGYM_TEST_DOCKER names. Without one, no test reaches any."""
    os.environ["DOCKER_HOST"] = DOCKER or f"unix://{tmp_path_factory.mktemp('docker')}/absent.sock"
    os.environ["SPICEGYM_SANDBOX"] = "docker" if DOCKER else ""


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("SPICEGYM_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("public data sets are not bundled; set SPICEGYM_TEST_DATA to a folder that holds them")
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny(architecture)` is the folder of a small random model."""
    import torch

    # At this size a second thread only adds waiting.
    torch.set_num_threads(1)
    return functools.cache(lambda name="llama": save_tiny_model(tmp_path_factory.mktemp(name), name))


@pytest.fixture
def serve(tiny, monkeypatch):
    """`serve(kind)` starts an engine's double on the tiny model."""
    from server_double import ADMIN_KEY, Double

    monkeypatch.setenv("SGLANG_ADMIN_API_KEY", ADMIN_KEY)
    started = []

    def serve(kind="sglang", folder=None, **options):
        started.append(Double(kind, folder or tiny(), **options))
        return started[-1]

    yield serve
    for double in started:
        double.close()
