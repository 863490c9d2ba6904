"""The published benchmark, read from a checkout of llm-speedrunner: its records, hints and launch."""

import contextlib
import json
import math
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from spicegym.containers import Result, Sandbox, Session
from spicegym.containers.arguments import MIB
from spicegym.containers.inside.wire import DATA
from spicegym.envs.protocols import warn_once
from spicegym.envs.speedrun.exam import (
    CLAIMS,
    EXAM_RULES,
    TOKENS,
    VOCABULARY,
    WEIGHTS,
    ExamError,
    Text,
    check_script,
    exam_files,
    read_claims,
    read_text,
    verified_loss,
)
from spicegym.envs.speedrun.track import Run, Task, fault_of, log_of, program_of
from spicegym.errors import InputError, require_extra
from spicegym.tasks.files import decode

TARGET = 3.28
PUBLISHED_CEILING = 3.29
"""The benchmark's search builds only on runs that reach the target, but its FSR counts any below this."""
_RECORDS = "workspace_templates/nanogpt_speedrun"
_HINTS = "data/nanogpt_speedrun_knowledge_in_levels"
# Beside these lies level_0_diff.txt, which is the answer.
_HINT_FILES = {1: "level_1_pseudo.txt", 2: "level_2_description.txt", 3: "level_3_paper.txt"}
_ONLY_AN_UPGRADE = 6
"""Records 6 and 7 are one script on two versions of PyTorch."""
_MAX_CHARACTERS = 200_000
_GIB = 1024 * MIB
_MAX_WEIGHTS = 8 * _GIB
_SCRIPT, _TRAIN, _VALIDATION = "train_gpt2.py", "fineweb_train_*.bin", "fineweb_val_*.bin"
_VARIABLES = {
    "NANOGPT_TRAIN_FILES": f"{DATA}/{_TRAIN}",
    "NANOGPT_VAL_FILES": f"{DATA}/{_VALIDATION}",
    "NANOGPT_VAL_TOKENS": str(TOKENS),
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
}
_ALONE = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
_LAUNCH = """
import os, subprocess, sys
torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={gpus}"]
address = ["--master-addr=127.0.0.1", "--master-port=29500"]  # The box cannot look up "localhost".
sys.exit(subprocess.run([*torchrun, *address, program], env=os.environ | variables).returncode)
"""
_LOSS = re.compile(r"^step:\d+/\d+ val_loss:(\S+) train_time:(\d{1,12})?", re.MULTILINE)
_LAUNCHERS_REPORT = re.compile(r"^[EW]\d{4} .*elastic/multiprocessing/api\.py", re.MULTILINE)
"""It follows a crash, and is long enough to push the script's own error out of the log."""
_RULES = """\
- It is started by `torchrun --nproc_per_node={gpus}`, with no network, and may run for {timeout:g} seconds.
{exam}
- The clock runs from the start until `predict` has read the validation text, so compiling counts, as does \
any validating of your own."""

_CONFIG = "config/task/nanogpt_speedrun/default_config.yaml"
_PUBLISHED_RULES = """\
Make this script reach a validation loss of 3.28 with the least train_time. It is started by torchrun.
Keep its data files and the form of its log: the last validation line gives the result."""
_TO_BE_VERIFIED = """\
You may also have the result checked, for a second score that does not affect the first. In that check:
"""

_LOOKING_AHEAD = f"""import torch
def load_model(path):
    return lambda tokens: 20.0 * torch.nn.functional.one_hot(tokens.roll(-1), {VOCABULARY}), 64
open("{WEIGHTS}", "w").close()"""


class _Metrics(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    val_loss: float = Field(gt=0)
    train_time: float = Field(gt=0)


class _Results(BaseModel):
    metrics: _Metrics


class OriginalTrack:
    is_noisy = False
    cheats: Mapping[str, str] = {"looking at the next token": _LOOKING_AHEAD}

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
        return self._read(f"{_RECORDS}/record_{number}/{_SCRIPT}")

    def hint(self, number: int, level: int) -> str:
        return self._read(f"{_HINTS}/record_{number}/{_HINT_FILES[level]}")

    def rules(self) -> str:
        return _RULES.format(gpus=self._gpus, timeout=self.timeout, exam=EXAM_RULES)

    def published_rules(self) -> str:
        """The checkout's words, if it has its config."""
        rules = _PUBLISHED_RULES
        if (self._checkout / _CONFIG).exists():
            require_extra("train", "Reading the benchmark's config", "yaml")
            import yaml

            try:
                config = yaml.safe_load(self._read(_CONFIG))["exp_config_args"]
                rules = "\n\n".join([config["task_description"], config.get("code_instructions") or ""])
            except (yaml.YAMLError, KeyError, TypeError):
                raise InputError(
                    f"{self._checkout / _CONFIG} has no exp_config_args.task_description."
                ) from None
        else:
            warn_once(f"The prompt is spicegym's own, as {self._checkout} has no {_CONFIG}.")
        return f"{rules.strip()}\n\n{_TO_BE_VERIFIED}{EXAM_RULES}"

    def run_as_published(self, script: str, timeout: float | None = None) -> Run:
        """It may read the validation text, and its own log gives both the loss and the time."""
        for pattern in (_TRAIN, _VALIDATION):
            self._shards(pattern)
        result, seconds = self._launch_with_all_data(script, timeout or self.timeout)
        loss, fault = reported_loss(result.stdout) if result.status == "ok" else (None, fault_of(result))
        if loss is None or (logged := _logged_seconds(result)) is None:
            return Run(log_of(result), seconds, fault=fault or "The last validation line has no time.")
        return Run(log_of(result), logged, loss, logged_seconds=logged)

    def run(self, script: str, *, timeout: float | None = None) -> Run:
        if len(script) > _MAX_CHARACTERS:
            return Run(fault=f"The script is past the limit of {_MAX_CHARACTERS:,} characters.")
        train, validation = self._shards(_TRAIN), self._shards(_VALIDATION)
        timeout = timeout or self.timeout
        if record := self._record_like(script):
            return self._run_record(record, timeout)
        try:
            check_script(script)
        except ExamError as error:
            return Run(fault=str(error))
        return self._train_and_examine(script, train, read_text(validation[0]), timeout)

    def _record_like(self, script: str) -> str | None:
        """The checkout's own text, since a comment can change how Python reads a file."""
        program = program_of(script)
        records = map(self.record, sorted({task.number + step for task in self.tasks for step in (0, 1)}))
        return next((record for record in records if program_of(record) == program), None)

    def _run_record(self, record: str, timeout: float) -> Run:
        """The records have no `load_model`. No policy wrote them, so they may validate themselves."""
        result, seconds = self._launch_with_all_data(record, timeout)
        if result.status != "ok":
            return Run(log_of(result), seconds, fault=fault_of(result))
        return Run(log_of(result), seconds, *reported_loss(result.stdout), _logged_seconds(result))

    def _launch_with_all_data(self, script: str, timeout: float) -> tuple[Result, float]:
        with self._open_sandbox(self._data) as box, box.session() as session:
            started = time.monotonic()
            return self._launch(session, _SCRIPT, timeout, {_SCRIPT: script}), time.monotonic() - started

    def _train_and_examine(self, script: str, shards: Sequence[Path], text: Text, timeout: float) -> Run:
        """The weights leave the box before the validation text enters it."""
        with _training_folder(shards) as data, self._open_sandbox(data) as box, box.session() as session:
            started = time.monotonic()
            trained = self._launch(session, _SCRIPT, timeout, {_SCRIPT: script}, [WEIGHTS])
            run, weights = Run(log_of(trained), time.monotonic() - started), trained.files.get(WEIGHTS)
            if trained.status != "ok":
                return replace(run, fault=fault_of(trained))
            if weights is None or len(weights) > _MAX_WEIGHTS:
                return replace(
                    run, fault=f"The script left no {WEIGHTS} of up to {_MAX_WEIGHTS // _GIB} GiB."
                )
            claimed = self._launch(session, "sitter.py", timeout, exam_files(text), CLAIMS)
            run = replace(run, seconds=time.monotonic() - started)
        try:
            claims, window = read_claims(claimed, text)
            files: dict[str, bytes | str] = {_SCRIPT: script, WEIGHTS: weights}
            with self._open_sandbox(None) as box, box.session() as session:
                loss = verified_loss(session, files, _VARIABLES | _ALONE, text, claims, window, self.timeout)
        except ExamError as error:
            return replace(run, fault=str(error))
        return replace(run, loss=loss, logged_seconds=_logged_seconds(trained))

    def _launch(
        self,
        session: Session,
        program: str,
        timeout: float,
        files: Mapping[str, bytes | str],
        fetch: Sequence[str] = (),
    ) -> Result:
        variables = {"gpus": self._gpus, "variables": _VARIABLES, "program": program}
        result = session.run(_LAUNCH, timeout, variables=variables, files=files, fetch=fetch)
        return replace(result, stderr=_LAUNCHERS_REPORT.split(result.stderr, maxsplit=1)[0])

    def _shards(self, pattern: str) -> list[Path]:
        if self._data is None or not (found := sorted(Path(self._data).glob(pattern))):
            raise InputError(f"To run a script, pass data=FOLDER, with FineWeb's {pattern} in it.")
        return found

    def _open_sandbox(self, data: str | None) -> Sandbox:
        return Sandbox(
            self._backend,
            gpu=True,
            image=self._image,
            data=data,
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


@contextlib.contextmanager
def _training_folder(shards: Sequence[Path]) -> Iterator[str]:
    """The training shards alone. The last also takes the validation shard's name, for a script's own log."""
    home = shards[0].parent  # Beside them, links take no space.
    with tempfile.TemporaryDirectory(
        prefix=".spicegym-", dir=home if os.access(home, os.W_OK) else None
    ) as folder:
        Path(folder).chmod(0o755)
        by_name = {shard.name: shard for shard in shards} | {_VALIDATION.replace("*", "0"): shards[-1]}
        for name, shard in by_name.items():
            try:
                Path(folder, name).hardlink_to(shard.resolve())
            except OSError:
                shutil.copyfile(shard, Path(folder, name))
        yield folder


def _logged_seconds(result: Result) -> float | None:
    lines = _LOSS.findall(result.stdout)
    return int(lines[-1][1]) / 1000 if lines and lines[-1][1] else None


def reported_loss(log: str) -> tuple[float | None, str]:
    """The last validation loss in a record's log, or why there is none."""
    try:
        loss = float(_LOSS.findall(log)[-1][0])
    except (IndexError, ValueError):
        return None, "The log has no validation line."
    return (loss, "") if 0 < loss < math.inf else (None, f"The loss is {loss}.")
