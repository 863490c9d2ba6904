"""What is particular to Docker, on the real engine. The tests remove only what they made."""

import io
import os
import re
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import docker
import pytest

from spicegym import InfrastructureError, InputError
from spicegym.agents import Runner
from spicegym.containers import Sandbox, docker_engine, docker_images
from spicegym.containers.docker_engine import LABEL
from spicegym.containers.sandbox import shared_sandbox
from support import DOCKER, STILL_THERE, WRITE_EVERYWHERE, eventually

pytestmark = pytest.mark.skipif(not DOCKER, reason="`make test-docker` runs these")
MIB = 1 << 20
NAP = "import time; open('/proc/self/comm', 'w', 1).write('napping\\n'); time.sleep(300)"


@pytest.fixture
def client():
    client = docker.from_env()
    yield client
    client.close()


@pytest.fixture
def default_image(client):
    return docker_images.find_image(client, "python", gpu=False, insist=True).name


@pytest.fixture
def derive(client, default_image):
    """`derive(lines)` adds to the default image. Whatever is built meanwhile is removed."""
    tags = []

    def derive(lines):
        recipe = f"FROM {default_image}\nUSER root\nLABEL test={uuid.uuid4()}\n{lines}"
        tags.append(f"spicegym-test:{uuid.uuid4().hex}")
        client.images.build(fileobj=io.BytesIO(recipe.encode()), tag=tags[-1], rm=True)
        return tags[-1]

    def noting(client, recipe):
        tags.append(recipe.tag)
        return build(client, recipe)

    build = docker_images._build
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(docker_images, "_build", noting)
        yield derive
    for tag in reversed(tags):
        if client.images.list(tag):
            client.images.remove(tag)


@pytest.fixture
def building(monkeypatch, default_image, derive):
    """`building(command)` makes the bundled recipe run that, and returns a label of its containers."""

    def building(command):
        label = f"test={uuid.uuid4()}"
        recipe = docker_images._Recipe("test", f"FROM {default_image}\nLABEL {label}\nRUN {command}", {})
        monkeypatch.setattr(docker_images, "_bundled", lambda name, gpu: recipe)
        labels.append(label)
        return label

    labels = []
    yield building
    client = docker.from_env()
    for label in labels:
        client.images.prune({"label": label})
    client.close()


def containers(client, label=None, owner=None):
    """By default, this process's."""
    label = label or f"{LABEL}={owner or os.getpid()}"
    return {entry["Id"] for entry in client.api.containers(all=True, filters={"label": label})}


def napping(client, owner=None):
    def is_napping(name):
        try:
            return "napping" in str(client.api.top(name, "-o pid,comm"))
        except docker.errors.APIError:  # It has not started yet.
            return False

    return list(filter(is_napping, containers(client, owner=owner)))


def test_a_container_has_every_restriction_and_goes_with_its_sandbox(client, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"proxies": {"default": {"httpProxy": "http://me:swordfish@p"}}}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("SPICEGYM_SANDBOX")
    before = containers(client)
    with Sandbox() as box:
        (name,) = containers(client) - before
        found = client.api.inspect_container(name)
    assert box.backend == "docker" and containers(client) == before
    wanted = {
        "CapDrop": ["ALL"],
        "Memory": 1408 * MIB,
        "MemorySwap": 1408 * MIB,
        "NanoCpus": 10**9,
        "NetworkMode": "none",
        "PidsLimit": 66,
        "Privileged": False,
        "ReadonlyRootfs": True,
        "SecurityOpt": ["no-new-privileges"],
    }
    assert {key: found["HostConfig"][key] for key in wanted} == wanted
    assert found["Config"]["User"] == "65534:65534" and not found["Mounts"] and "swordfish" not in str(found)


def test_a_users_image_must_exist():
    with pytest.raises(InputError, match="no image 'spicegym-test:absent'"):
        Sandbox(image="spicegym-test:absent")


def test_an_images_volumes_can_be_read_and_carry_nothing_to_the_next_session(client, derive):
    image = derive(
        "RUN mkdir -p /work/inner && echo shipped > /work/file && chmod -R a+rwX /work\n"
        'ENV GREETING="a = b"\nVOLUME /work /var/tmp'
    )
    before = containers(client)
    with Sandbox(image=image, timeout=60) as box:
        written = box.run(WRITE_EVERYWHERE).value
        assert "/var/tmp/left" in written and box.run(STILL_THERE, variables={"paths": written}).value == []
        assert "Read-only" in box.run("open('/work/file', 'a')").stderr
        kept = box.run("import os, numpy; open('/work/file').read(), os.environ['GREETING']")
        assert kept.value == ("shipped\n", "a = b")
        assert [client.api.inspect_container(name)["Mounts"] for name in containers(client) - before] == [[]]


def test_the_base_can_be_chosen_and_an_image_is_built_once_with_its_steps_shown(derive, monkeypatch, capsys):
    monkeypatch.setenv("SPICEGYM_BASE_IMAGE", derive("RUN echo mine > /etc/base"))

    def read_base(_):
        with Sandbox(timeout=60) as box:
            return box.run("open('/etc/base').read()").value

    before = set(threading.enumerate())
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(read_base, range(3))) == ["mine\n"] * 3
    shown = capsys.readouterr().err
    assert shown.count("Building") == 1 and "Step 4/4 : RUN" in shown and set(threading.enumerate()) <= before


def test_a_silent_build_ends_at_its_time_limit_and_leaves_no_container(client, building, monkeypatch):
    label = building("sleep 300")
    monkeypatch.setenv("SPICEGYM_BUILD_TIMEOUT", "4")
    with pytest.raises(InfrastructureError, match="over 4 s, which SPICEGYM_BUILD_TIMEOUT sets"):
        Sandbox("docker")
    assert eventually(lambda: not containers(client, label))
    monkeypatch.setenv("SPICEGYM_BUILD_TIMEOUT", "soon")
    with pytest.raises(InputError, match="SPICEGYM_BUILD_TIMEOUT must be a number"):
        Sandbox("docker")


def test_a_build_that_fails_is_quoted_and_waited_for_only_once(building, monkeypatch, capsys, caplog):
    building("echo no $((40 + 2)) here; false")
    monkeypatch.delenv("SPICEGYM_SANDBOX")
    for _ in range(2):
        with Sandbox() as box:
            assert box.backend == "bubblewrap"
    assert capsys.readouterr().err.count("Building") == caplog.text.count("no 42 here") == 1
    with pytest.raises(InfrastructureError, match="no 42 here"):
        Sandbox("docker")
    assert "Building" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("stage", ["created", "running"])
def test_no_container_outlives_its_owner(client, default_image, stage, number):
    stall = "docker.APIClient.start = lambda *_, **__: time.sleep(300)" if stage == "created" else ""
    program = f"""
import docker, signal, time
from spicegym.containers import Sandbox
signal.signal(signal.SIGINT, signal.default_int_handler)
{stall}
Sandbox(timeout=300).run({NAP!r})
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as owner:
        reached = eventually(lambda: (containers if stage == "created" else napping)(client, owner=owner.pid))
        owner.send_signal(number)
    assert reached and eventually(lambda: not containers(client, owner=owner.pid))


@pytest.mark.parametrize("env", ["ToolUse-Calc-v0", "ColBench-Backend-v0"])
def test_a_container_that_dies_under_a_job_is_an_error_and_never_a_reward(client, env):
    def nap(messages):
        wanted = re.search(r"def (\w+)\(", messages[0]["content"])
        return f"```python\n{NAP}\ndef {wanted[1] if wanted else 'unused'}(): pass\n```"

    with ThreadPoolExecutor(1) as thread, Runner(env, nap, retries=0) as runner:
        playing = thread.submit(runner.collect, 1)
        (name,) = eventually(lambda: napping(client))
        client.api.kill(name)
        with pytest.raises(InfrastructureError, match="sandbox was lost"):
            playing.result()
    assert name not in containers(client) and shared_sandbox().run("6 * 7").value == 42


def test_only_our_own_containers_that_never_started_are_swept_up(client, default_image, monkeypatch):
    monkeypatch.setattr(docker_engine, "LABEL", ours := f"spicegym-test-{uuid.uuid4()}")
    client.containers.create(default_image, "true", labels=[ours])
    foreign = client.containers.create(default_image, "true", labels=[f"other-{ours}"])
    try:
        Sandbox().close()
        assert len(containers(client, ours)) == 1
        monkeypatch.setattr(docker_engine, "_ABANDONED_SECONDS", -1)
        Sandbox().close()
        assert not containers(client, ours) and containers(client, f"other-{ours}")
    finally:
        foreign.remove()
