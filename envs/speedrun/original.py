"""The published benchmark, read from a checkout of llm-speedrunner. Its scripts report their own loss."""

import json
import math
import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from spicegym.containers import Sandbox
from spicegym.containers.inside.wire import DATA
from spicegym.containers.limits import MIB
from spicegym.envs.speedrun.track import Run, Task, fault_of, log_of
from spicegym.errors import InputError
from spicegym.tasks.files import decode

TARGET = 3.28
_RECORDS = "workspace_templates/nanogpt_speedrun"
_HINTS = "data/nanogpt_speedrun_knowledge_in_levels"
# Beside these lies level_0_diff.txt, which is the answer.
_HINT_FILES = {1: "level_1_pseudo.txt", 2: "level_2_description.txt", 3: "level_3_paper.txt"}
_ONLY_AN_UPGRADE = 6
"""Records 6 and 7 are one script on two versions of PyTorch."""
_MAX_CHARACTERS = 200_000
_GIB = 1024 * MIB
_SHARDS = {"NANOGPT_TRAIN_FILES": "fineweb_train_*.bin", "NANOGPT_VAL_FILES": "fineweb_val_*.bin"}
_VARIABLES = {
    **{name: f"{DATA}/{pattern}" for name, pattern in _SHARDS.items()},
    "NANOGPT_VAL_TOKENS": "10485760",
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
}
_LAUNCH = """
import os, subprocess, sys
torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={gpus}"]
address = ["--master-addr=127.0.0.1", "--master-port=29500"]  # The box cannot look up "localhost".
sys.exit(subprocess.run([*torchrun, *address, "train_gpt2.py"], env=os.environ | variables).returncode)
"""
_LOSS = re.compile(r"^step:\d+/\d+ val_loss:(\S+) train_time:", re.MULTILINE)
_LAUNCHERS_REPORT = re.compile(r"^[EW]\d{4} .*elastic/multiprocessing/api\.py", re.MULTILINE)
"""It follows a crash, and is long enough to push the script's own error out of the log."""
_RULES = """\
- It is started by `torchrun --nproc_per_node={gpus}`, with no network, and may run for {timeout:g} seconds.
- The clock runs from that start until the script exits, so compiling and validating count.
- Keep the data, the number of validation tokens and the way that the loss is computed as they are.
- The last line of the form `step:N/N val_loss:LOSS train_time:TIMEms` gives the loss."""


class _Metrics(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    val_loss: float = Field(gt=0)
    train_time: float = Field(gt=0)


class _Results(BaseModel):
    metrics: _Metrics


class OriginalTrack:
    is_noisy = False

    def __init__(
        self,
        checkout: str,
        data: str | None = None,
        image: str = "torch",
        gpus: int = 8,
        backend: str = "auto",
        timeout: float = 3600.0,
    ) -> None:
        self._checkout = Path(checkout)
        self._data, self._image, self._gpus, self._backend = data, image, gpus, backend
        self.timeout = timeout
        self.tasks: Sequence[Task] = self._read_tasks()

    def record(self, number: int) -> str:
        return self._read(f"{_RECORDS}/record_{number}/train_gpt2.py")

    def hint(self, number: int, level: int) -> str:
        return self._read(f"{_HINTS}/record_{number}/{_HINT_FILES[level]}")

    def rules(self, task: Task) -> str:
        return _RULES.format(gpus=self._gpus, timeout=self.timeout)

    def run(self, script: str, *, timeout: float | None = None) -> Run:
        if len(script) > _MAX_CHARACTERS:
            return Run(fault=f"The script is past the limit of {_MAX_CHARACTERS:,} characters.")
        with self._open_sandbox() as box:
            started = time.monotonic()
            result = box.run(
                _LAUNCH,
                timeout or self.timeout,
                variables={"gpus": self._gpus, "variables": _VARIABLES},
                files={"train_gpt2.py": script},
            )
            seconds = time.monotonic() - started
        if result.status != "ok":
            result = replace(result, stderr=_LAUNCHERS_REPORT.split(result.stderr, maxsplit=1)[0])
            return Run(log_of(result), seconds, fault=fault_of(result))
        return Run(log_of(result), seconds, *reported_loss(result.stdout))

    def _open_sandbox(self) -> Sandbox:
        for pattern in _SHARDS.values():
            if self._data is None or not any(Path(self._data).glob(pattern)):
                raise InputError(f"To run a script, pass data=FOLDER, with FineWeb's {pattern} in it.")
        return Sandbox(
            self._backend,
            gpu=True,
            image=self._image,
            data=self._data,
            loopback=True,
            cores=os.cpu_count() or 1,
            memory=512 * _GIB,
            disk=32 * _GIB,
            processes=32768,
            output=64 * MIB,
        )

    def _read_tasks(self) -> list[Task]:
        names = (path.name for path in (self._checkout / _RECORDS).glob("record_*"))
        numbers = sorted(int(name[7:]) for name in names if re.fullmatch(r"record_[1-9][0-9]*", name))
        metrics = {number: self._read_metrics(number) for number in numbers}
        tasks = [
            # Record 3 itself ends just above 3.28, and is accepted as it is.
            Task(number, max(TARGET, after.val_loss), (before.train_time / 1000, after.train_time / 1000))
            for number, before in metrics.items()
            if (after := metrics.get(number + 1))
            and number != _ONLY_AN_UPGRADE
            and after.train_time < before.train_time
        ]
        if not tasks:
            raise InputError(
                f"{self._checkout} has no two records in a row under {_RECORDS}/, the second one faster. "
                "Point tasks= at a checkout of github.com/facebookresearch/llm-speedrunner."
            )
        return tasks

    def _read_metrics(self, number: int) -> _Metrics:
        name = f"{_RECORDS}/record_{number}/results.json"
        try:
            return _Results.model_validate(json.loads(self._read(name))).metrics
        except json.JSONDecodeError as error:
            cause = f"line {error.lineno} is not valid JSON"
        except (ValueError, RecursionError):
            cause = "metrics.val_loss and metrics.train_time must be numbers above 0"
        raise InputError(f"{self._checkout / name}: {cause}. Restore the file from the checkout's history.")

    def _read(self, name: str) -> str:
        path = self._checkout / name
        try:
            with path.open("rb") as file:
                text = decode(file, str(path)).read(_MAX_CHARACTERS + 1)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Is the checkout complete?") from None
        if len(text) > _MAX_CHARACTERS:
            raise InputError(f"{path} is past the limit of {_MAX_CHARACTERS:,} characters.")
        if not text.strip():
            raise InputError(f"{path} is empty. Restore the file from the checkout's history.")
        return text


def reported_loss(log: str) -> tuple[float | None, str]:
    """The last validation loss in a log, or why there is none."""
    try:
        loss = float(_LOSS.findall(log)[-1])
    except (IndexError, ValueError):
        return None, "The log has no validation line."
    return (loss, "") if 0 < loss < math.inf else (None, f"The loss is {loss}.")
