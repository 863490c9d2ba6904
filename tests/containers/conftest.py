import sys

import pytest

from spicegym.containers import Sandbox
from support import DOCKER

MIB = 1 << 20


@pytest.fixture(scope="module", params=["docker"] if DOCKER else ["bubblewrap", "unsafe-local"])
def backend(request):
    if request.param == "bubblewrap" and sys.platform != "linux":
        pytest.skip("bubblewrap runs only on Linux")
    return request.param


@pytest.fixture
def no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    monkeypatch.delenv("SPICEGYM_SANDBOX")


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
