"""What the real SDK asks of an engine, seen by the double."""

import pytest

from engine_double import Container
from spicegym import InfrastructureError, InputError
from spicegym.containers import Sandbox
from spicegym.containers.docker_engine import LABEL

MIB = 1 << 20


def test_a_container_is_asked_for_with_every_restriction(engine, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(
        '{"proxies": {"default": {"httpProxy": "http://user:swordfish@proxy"}}}'
    )
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with Sandbox() as box:
        assert box.backend == "docker" and len(engine.containers) == 1
    (request,) = engine.requests
    assert request["HostConfig"] == {
        "AutoRemove": True,
        "CapDrop": ["ALL"],
        "DeviceRequests": [],
        "Init": False,
        "IpcMode": "private",
        "LogConfig": {"Type": "none", "Config": {}},
        "Memory": 1408 * MIB,
        "MemorySwap": 1408 * MIB,
        "NanoCpus": 10**9,
        "NetworkMode": "none",
        "PidsLimit": 66,
        "ReadonlyRootfs": True,
        "SecurityOpt": ["no-new-privileges"],
        "ShmSize": 256 * MIB,
        "Tmpfs": {"/tmp": f"size={256 * MIB},mode=1777,exec"},
    }
    assert request["User"] == "65534:65534" and request["StdinOnce"] and not request["Tty"]
    assert "swordfish" not in str(request) and "Volumes" not in request
    assert engine.calls.index("attach") < engine.calls.index("start") and not engine.containers


def test_each_image_is_built_once_and_a_gpu_comes_only_on_request(engine):
    for arguments in ({}, {}, {"image": "torch"}, {"image": "torch", "gpu": True, "cores": 99}):
        Sandbox("docker", **arguments).close()
    names = [request["Image"].partition(":")[0] for request in engine.requests]
    assert names == ["spicegym-python", "spicegym-python", "spicegym-torch", "spicegym-torch-cuda"]
    assert ["torch==" in recipe for recipe in engine.recipes] == [False, True, True]
    last = engine.requests[-1]["HostConfig"]
    assert last["DeviceRequests"][0]["Capabilities"] == [["gpu"]] and last["NanoCpus"] == 2 * 10**9


def test_a_users_image_must_exist(engine):
    with pytest.raises(InputError, match="no image 'me/mine'"):
        Sandbox(image="me/mine")
    engine.images.add("me/mine")
    Sandbox(image="me/mine").close()
    assert engine.requests[0]["Image"] == "me/mine" and not engine.recipes


@pytest.mark.parametrize("call", ["info", "build", "create", "attach", "start"])
def test_a_failure_at_any_stage_is_named_and_leaves_no_container(engine, call):
    engine.failing.add(call)
    with pytest.raises(InfrastructureError, match=f"{call} failed on purpose"):
        Sandbox("docker")
    assert not engine.containers


@pytest.mark.parametrize("lack", [{"PidsLimit": False}, {"MemoryLimit": False}, {"OSType": "windows"}])
def test_an_engine_that_cannot_confine_is_passed_over(engine, lack):
    engine.info |= lack
    with Sandbox() as box:
        assert box.backend == "bubblewrap" and not engine.requests


def test_only_our_own_containers_that_never_started_are_swept_up(engine):
    for name, label, age in (("abandoned", LABEL, 3600), ("starting", LABEL, 0), ("foreign", "other", 3600)):
        engine.containers[name] = Container({"Labels": {label: ""}})
        engine.containers[name].created -= age
    Sandbox("docker").close()
    assert set(engine.containers) == {"starting", "foreign"}
