"""A stand-in for Docker's Engine API on a socket of the test's own. Its containers are bubblewrap boxes.

It applies the user, the variables, the writable folders and the process limit of a request. It has no
control groups and builds nothing, so it shows that the client speaks the API, not that Docker confines.
"""

import contextlib
import io
import json
import os
import re
import shutil
import socketserver
import struct
import subprocess
import tarfile
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from spicegym.containers import bubblewrap, host_python
from spicegym.containers.inside import confine

# What an engine does before it starts the container's command.
PRELUDE = """import os, resource, sys
source, user, processes, *command = sys.argv[1:]
exec(source.replace("from spicegym.containers.inside.wire import", "class Settings: ...  #"))
if os.getuid() == 0:
    _become(int(user))
resource.setrlimit(resource.RLIMIT_NPROC, (int(processes),) * 2)
os.execvp(command[0], command)
"""


class Container:
    def __init__(self, request):
        self.request, self.created = request, time.time()
        self.process = None
        self.started = threading.Event()

    def start(self):
        host, user = self.request["HostConfig"], self.request["User"].split(":")[0]
        way = bubblewrap._MOUNT_AS_ROOT if os.geteuid() == 0 else bubblewrap._AS_USER
        command = [shutil.which("bwrap"), *bubblewrap.layout(gpu=False), *way.arguments]
        for place, options in host["Tmpfs"].items():
            command += bubblewrap.scratch(place, int(re.search(r"size=(\d+)", options)[1]))
        for mount in host.get("Mounts", ()):
            command += ["--ro-bind" if mount["ReadOnly"] else "--bind", mount["Source"], mount["Target"]]
        command += [*bubblewrap.scratch("/dev/shm", host["ShmSize"]), "--remount-ro", "/"]
        command += [bubblewrap.inside(host_python.interpreter()), "-S", "-c", PRELUDE]
        with open(confine.__file__) as source:  # noqa: PTH123
            command += [source.read(), user, str(host["PidsLimit"])]
        self.process = subprocess.Popen(
            [*command, *self.request["Entrypoint"], *self.request["Cmd"]],
            env=bubblewrap.python_variables() | dict(pair.split("=", 1) for pair in self.request["Env"]),
            bufsize=0,
            process_group=0,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
        self.started.set()

    def carry(self, connection):
        """Input goes in bare, and output comes out in frames, some of which arrive in pieces."""
        sending = threading.Lock()

        def send(kind, pipe):
            with pipe, contextlib.suppress(OSError):
                while chunk := pipe.read(32768):
                    frame = struct.pack("!B3xI", kind, len(chunk)) + chunk
                    with sending:
                        connection.sendall(frame[:5])
                        connection.sendall(frame[5:])

        def receive():
            with contextlib.suppress(OSError):
                while chunk := memoryview(connection.recv(32768)):
                    while chunk:
                        chunk = chunk[self.process.stdin.write(chunk) :]
            if self.request["StdinOnce"]:
                self.process.stdin.close()

        threading.Thread(target=receive, daemon=True).start()
        errors = threading.Thread(target=send, args=(2, self.process.stderr), daemon=True)
        errors.start()
        send(1, self.process.stdout)
        errors.join()
        self.process.wait()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_any(self):
        engine, url = self.server, urlsplit(self.path)
        path, query = re.sub(r"^/v[\d.]+", "", unquote(url.path)), parse_qs(url.query)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = path.strip("/").split("/")
        engine.calls.append(parts[-1] if self.command != "DELETE" else "remove")
        if engine.calls[-1] in engine.failing:
            return self.reply(500, {"message": f"{engine.calls[-1]} failed on purpose"})
        match self.command, parts:
            case "GET", ["version"]:
                self.reply(200, {"ApiVersion": "1.47"})
            case "GET", ["info"]:
                self.reply(200, engine.info)
            case "GET", ["images", *name, "json"]:
                name = "/".join(name)
                self.reply(*(200, {"Id": name}) if name in engine.images else missing("image"))
            case "POST", ["build"]:
                with tarfile.open(fileobj=io.BytesIO(body)) as context:
                    engine.recipes.append(context.extractfile("Dockerfile").read().decode())
                engine.images |= {query["t"][0], "abc123"}
                self.reply(200, {"stream": "Successfully built abc123\n"})
            case "GET", ["containers", "json"]:
                filters = json.loads(query["filters"][0])
                listed = [
                    {"Id": name, "Created": container.created}
                    for name, container in list(engine.containers.items())
                    if filters["label"][0] in container.request["Labels"]
                    and ("running" if container.process else "created") in filters["status"]
                ]
                self.reply(200, listed)
            case "POST", ["containers", "create"]:
                engine.requests.append(request := json.loads(body))
                if request["Image"] not in engine.images:
                    return self.reply(*missing("image"))
                engine.containers[name := uuid.uuid4().hex] = Container(request)
                self.reply(201, {"Id": name})
            case _, ["containers", name, *action] if container := engine.containers.get(name):
                self.act(name, container, action)
            case _:
                self.reply(*missing("container"))
        return None

    def act(self, name, container, action):
        match action:
            case ["json"]:
                self.reply(200, {"Id": name})
            case ["start"]:
                container.start()
                self.reply(204)
            case ["attach"]:
                self.close_connection = True
                self.wfile.write(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
                container.started.wait()
                if container.process:
                    container.carry(self.connection)
                    self.connection.shutdown(2)
                if container.request["HostConfig"]["AutoRemove"]:
                    self.server.containers.pop(name, None)
            case []:
                if container.process and container.process.poll() is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(container.process.pid, 9)
                    container.process.wait()
                container.started.set()
                self.server.containers.pop(name, None)
                self.reply(204)

    def reply(self, status, content=None):
        body = b"" if content is None else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if body:
            self.wfile.write(body)

    def log_message(self, *_):
        pass

    do_GET = do_POST = do_DELETE = handle_any


def missing(kind):
    return 404, {"message": f"No such {kind}: it was never there"}


class Engine(socketserver.ThreadingUnixStreamServer):
    daemon_threads, request_queue_size = True, 256

    def __init__(self, path):
        super().__init__(str(path), Handler)
        self.address = f"unix://{path}"
        self.info = {
            "OSType": "linux",
            "MemoryLimit": True,
            "PidsLimit": True,
            "CpuCfsQuota": True,
            "NCPU": 2,
        }
        self.images, self.failing, self.containers = set(), set(), {}
        self.calls, self.requests, self.recipes = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, address):
        with contextlib.suppress(OSError):  # Clients hang up, as they do on a real engine.
            raise

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
