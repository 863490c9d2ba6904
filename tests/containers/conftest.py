import contextlib
import os
import shutil
import sys
import tempfile

import pytest

from engine_double import Engine
from spicegym.containers import Sandbox

MIB = 1 << 20
BOXED = ["bubblewrap", "docker-double", "docker-engine"]


@contextlib.contextmanager
def serving():
    if sys.platform != "linux":
        pytest.skip("bubblewrap runs only on Linux")
    assert shutil.which("bwrap"), "These tests need bubblewrap. Run: sudo apt install bubblewrap"
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, Engine(f"{folder}/engine") as engine:
        yield engine


@pytest.fixture
def engine(monkeypatch):
    with serving() as engine:
        monkeypatch.setenv("DOCKER_HOST", engine.address)
        yield engine


@pytest.fixture(scope="module", params=[*BOXED, "unsafe-local"])
def backend(request):
    """A back end's name, with DOCKER_HOST set for it."""
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        if request.param == "docker-engine":
            if not os.environ.get("SPICEGYM_TEST_DOCKER"):
                pytest.skip("set SPICEGYM_TEST_DOCKER to the address of a Docker engine")
            patch.setenv("DOCKER_HOST", os.environ["SPICEGYM_TEST_DOCKER"])
        elif request.param == "docker-double":
            patch.setenv("DOCKER_HOST", stack.enter_context(serving()).address)
        elif request.param == "bubblewrap" and sys.platform != "linux":
            pytest.skip("bubblewrap runs only on Linux")
        yield "docker" if request.param.startswith("docker") else request.param


@pytest.fixture(scope="module")
def box(backend):
    """Small limits are quick to reach. The timeout is long, for busy machines."""
    with Sandbox(backend, timeout=60, memory=256 * MIB, disk=8 * MIB, processes=16) as box:
        yield box


def pytest_collection_modifyitems(config, items):
    """Tests marked `boxed` are about what unsafe-local does not promise."""
    for item in items:
        local = hasattr(item, "callspec") and item.callspec.params.get("backend") == "unsafe-local"
        if local and item.get_closest_marker("boxed"):
            item.add_marker(pytest.mark.skip(reason="unsafe-local does not isolate"))


def pytest_configure(config):
    config.addinivalue_line("markers", "boxed: holds for every back end but unsafe-local")
