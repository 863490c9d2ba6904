"""What a real Docker engine cannot be made to show, on a stand-in for its API that runs nothing."""

import json
import re
import socketserver
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

import pytest

from spicegym import InfrastructureError
from spicegym.containers import Sandbox, docker_engine


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        engine, url = self.server, urlsplit(self.path)
        parts, query = re.sub(r"^/v[\d.]+", "", url.path).strip("/").split("/"), parse_qs(url.query)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if parts[-1] == engine.failing:
            return self.reply(500, {"message": f"{parts[-1]} failed on purpose"})
        match self.command, parts:
            case "GET", ["version" | "info"]:
                return self.reply(200, engine.info)
            case "GET", ["images", *_] if engine.failing == "build":
                return self.reply(404, {"message": "No such image"})
            case "GET", ["containers", "json"]:
                return self.reply(200, [])
            case "POST", ["containers", "create"]:
                engine.requests.append(json.loads(body))
                engine.containers.add(name := query["name"][0])
                return self.reply(201, {"Id": name})
            case "POST", ["containers", _, "attach"]:
                self.close_connection = True
                return self.wfile.write(b"HTTP/1.1 101 UPGRADED\r\nUpgrade: tcp\r\n\r\n")
            case "DELETE", ["containers", name]:
                engine.containers.discard(name)
        return self.reply(200, {"Id": parts[-2]})

    def reply(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

    do_GET = do_POST = do_DELETE = answer


@pytest.fixture
def engine(no_engine, monkeypatch):
    with (
        tempfile.TemporaryDirectory() as folder,  # A socket's path must be short.
        socketserver.ThreadingUnixStreamServer(f"{folder}/engine", Handler) as engine,
    ):
        limits = dict.fromkeys(("MemoryLimit", "PidsLimit", "CpuCfsQuota"), True)
        engine.info = {"ApiVersion": "1.47", "OSType": "linux", "NCPU": 2, **limits}
        engine.failing, engine.containers, engine.requests, engine.daemon_threads = "start", set(), [], True
        serving = threading.Thread(target=engine.serve_forever, args=(0.02,))
        serving.start()
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/engine")
        yield engine
        engine.shutdown()
        serving.join()


@pytest.mark.parametrize("call", ["info", "build", "create", "attach", "start"])
def test_a_failure_at_any_stage_is_named_and_leaves_no_container(engine, call):
    engine.failing = call
    with pytest.raises(InfrastructureError, match=f"{call} failed on purpose"):
        Sandbox("docker")
    assert not engine.containers


@pytest.mark.parametrize("lack", [{"PidsLimit": False}, {"MemoryLimit": False}, {"OSType": "windows"}])
def test_an_engine_that_cannot_confine_is_passed_over(engine, lack):
    engine.info |= lack
    with Sandbox() as box:
        assert box.backend == "bubblewrap" and not engine.requests


def test_a_gpu_comes_only_on_request_and_with_an_image_of_its_own(engine, monkeypatch):
    monkeypatch.delenv("SPICEGYM_TORCH_INDEX", raising=False)
    for arguments in ({}, {"gpu": True, "cores": 99}):
        with pytest.raises(InfrastructureError, match="start failed"):
            Sandbox("docker", image="torch", **arguments)
    plain, with_gpu = engine.requests
    assert plain["Image"] != with_gpu["Image"] and not plain["HostConfig"]["DeviceRequests"]
    host = with_gpu["HostConfig"]
    assert host["DeviceRequests"][0]["Capabilities"] == [["gpu"]] and host["NanoCpus"] == 2 * 10**9


def test_the_janitor_asks_again_until_the_engine_has_made_its_container(engine):
    engine.failing, engine.containers = "late", {"late"}
    threading.Timer(0.5, setattr, (engine, "failing", None)).start()
    docker_engine.remove_when_created("late")
    assert not engine.containers
