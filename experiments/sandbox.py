"""What a sandboxed run costs, and whether runs leak: `python -m experiments.sandbox [BACKEND]`."""

import collections
import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median

from experiments.measuring import timed
from spicegym.containers import Sandbox, Session, bubblewrap, host_python
from spicegym.containers.inside.processes import descendants, own_memory

_CODE = "print(6 * 7)"
_ROUNDS, _RUNS_A_ROUND, _COLD_RUNS_A_ROUND = 20, 25, 3
_WARM_UP_RUNS, _LEAK_RUNS = 500, 10_000
_SESSIONS = 128
# The leak check takes these in turn, so that it passes through each way in which a run can end.
_PROGRAMS = (
    *[_CODE] * 3,
    "echo([1] * 100)",
    "open('file', 'w').write('text')",
    "1 / 0",
    "import os; os._exit(3)",
    "import os, time\nif os.fork() == 0: time.sleep(60)",
    "bytearray(1 << 31)",
    "print('x' * (2 << 20))",
)


def cold_run(backend: str) -> Callable[[], object]:
    """A new container, or a new set of namespaces, for each job. Neither loads the runner."""
    if backend == "docker":
        import docker

        from spicegym.containers.docker_images import find_image

        image = find_image(docker.from_env(), "python", gpu=False, insist=True).name
        command = ["docker", "run", "--rm", "--network=none", "--read-only", image, "python3"]
    else:
        command = ["bwrap", *bubblewrap.layout(gpu=False), bubblewrap.inside(host_python.interpreter())]
    variables = os.environ | ({} if backend == "docker" else bubblewrap.python_variables())
    return lambda: subprocess.check_output([*command, "-I", "-S", "-c", _CODE], env=variables)


def compare_with_cold_runs(box: Sandbox, session: Session) -> None:
    actions: dict[str, Callable[[], object]] = {
        "cold run": cold_run(box.backend),
        "python -I -S, with no box": lambda: subprocess.check_output(
            [sys.executable, "-I", "-S", "-c", _CODE]
        ),
        "warm run": lambda: box.run(_CODE),
        "run in an open session": lambda: session.run(_CODE),
    }
    seconds = collections.defaultdict[str, list[float]](list)
    # Rounds alternate, so that a busy spell slows all alike. Within one, runs go back to back, so that
    # what the sandbox does between runs is counted.
    for _ in range(_ROUNDS):
        for name, action in actions.items():
            runs = _COLD_RUNS_A_ROUND if name == "cold run" else _RUNS_A_ROUND
            seconds[name] += [timed(action)[0] for _ in range(runs)]
    cold = seconds["cold run"]
    for name, times in seconds.items():
        print(
            f"{name}: median {median(times) * 1000:.2f} ms ({median(cold) / median(times):.1f}×), "
            f"mean {fmean(times) * 1000:.2f} ms ({fmean(cold) / fmean(times):.1f}×)"
        )


def holdings() -> dict[str, int]:
    """What this process and its descendants hold. Only root can count a runner's descriptors."""
    time.sleep(0.5)  # The runner forks its next worker after it answers.
    gc.collect()
    processes = descendants()
    descriptors = 0
    for name in ("self", *(str(process.id) for process in processes)):
        try:
            descriptors += len(list(Path("/proc", name, "fd").iterdir()))
        except PermissionError:
            continue
    status = Path("/proc/self/status").read_text()
    return {
        "processes": len(processes),
        "descriptors": descriptors,
        "KiB in the host": int(status.partition("RssAnon:")[2].split()[0]),
        "KiB in boxes": sum(map(own_memory, processes)) // 1024,
    }


def check_leaks(box: Sandbox) -> None:
    def run(count: int) -> dict[str, int]:
        programs = (_PROGRAMS[i % len(_PROGRAMS)] for i in range(count))
        return dict(collections.Counter(box.run(p, tools={"echo": lambda x: x}).status for p in programs))

    run(_WARM_UP_RUNS)
    before = holdings()
    print(f"{_LEAK_RUNS:,} runs: {run(_LEAK_RUNS)}")
    for name, after in holdings().items():
        print(f"  {name}: {before[name]:,} before, {after:,} after")


def open_many(box: Sandbox) -> None:
    sessions = [box.session() for _ in range(_SESSIONS)]
    with ThreadPoolExecutor(_SESSIONS) as threads:
        seconds, _ = timed(lambda: list(threads.map(lambda session: session.run(_CODE), sessions)))
    size = holdings()["KiB in boxes"] / 1024 / _SESSIONS
    print(f"{_SESSIONS} sessions opened at once: {seconds:.1f} s, {size:.1f} MiB each")


def main(backend: str = "bubblewrap") -> None:
    with Sandbox(backend) as box, box.session() as session:
        compare_with_cold_runs(box, session)
    if backend == "docker":  # Its processes belong to the engine, and cannot be counted from here.
        return
    for measure in (check_leaks, open_many):
        with Sandbox(backend) as box:
            measure(box)
    print(f"processes left after close(): {len(descendants())}")


if __name__ == "__main__":
    main(*sys.argv[1:])
