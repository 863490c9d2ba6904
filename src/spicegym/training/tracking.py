"""Copies of a run's metrics, for TensorBoard and Weights & Biases."""

import logging
import math
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from spicegym.errors import InputError, require_extra
from spicegym.runs.codec import read_records
from spicegym.runs.folder import METRICS, RunFolder
from spicegym.training.settings import Config, TrainSettings

_log = logging.getLogger("spicegym")


class _TensorBoard:
    name = "TensorBoard"

    def __init__(self, folder: RunFolder, config: Config[Any]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # The purge hides what earlier starts of this run wrote.
        self._writer = SummaryWriter(str(folder.path / "tensorboard"), purge_step=0, flush_secs=10)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self._writer.add_scalar(tag, value, step)

    def close(self, finished: bool) -> None:
        self._writer.close()


class _WeightsAndBiases:
    name = "Weights & Biases"

    def __init__(self, folder: RunFolder, config: Config[Any]) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT") or "spicegym",
            name=os.environ.get("WANDB_NAME") or folder.path.name,
            dir=folder.path,
            config=config.as_table(),
            reinit="create_new",  # The caller may have a run of their own.
            settings={"console": "off"},  # Or it would upload the model's text with the progress bars.
        )
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({"step": step, **values})

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=0 if finished else 1)


_Service = _TensorBoard | _WeightsAndBiases
_SERVICES: dict[str, type[_Service]] = {
    "tensorboard": _TensorBoard,
    "wandb": _WeightsAndBiases,
}
"""By the name of the setting, the extra and the module."""


def check_installed(settings: TrainSettings) -> None:
    for key, service in _SERVICES.items():
        if getattr(settings, key):
            require_extra(key, f"Logging to {service.name}", key)


class Trackers:
    """Each start of a run sends its whole history, so that a resumed one has no step lost or doubled."""

    def __init__(self) -> None:
        self.services: list[_Service] = []

    def start(
        self, folder: RunFolder, config: Config[Any], held_out: Iterable[tuple[int, Mapping[str, Any], str]]
    ) -> None:
        for key, service in _SERVICES.items():
            if getattr(config.settings, key):
                try:
                    self.services.append(service(folder, config))
                except Exception as error:
                    message = f"{service.name} did not start ({error}). Mend that, or set {key}=false."
                    raise InputError(message) from error
        if self.services:
            for line, _ in read_records(folder.path / METRICS):
                self.log_step(line)
        for step, result, section in held_out:
            self.log_held_out(step, result, section)

    def log_step(self, line: Mapping[str, Any]) -> None:
        """`line` is one of metrics.jsonl."""
        self._log(line["step"], line["stage"], {key: value for key, value in line.items() if key != "step"})

    def log_held_out(self, step: int, result: Mapping[str, Any], section: str = "evaluation") -> None:
        self._log(step, section, {key: result[key] for key in ("mean_reward", "success_rate")})

    def close(self, finished: bool) -> None:
        for service in list(self.services):
            self._close(service, finished)

    def _close(self, service: _Service, finished: bool) -> None:
        self.services.remove(service)
        try:
            service.close(finished)
        except Exception as error:
            _log.warning(f"{service.name} may lack the last steps: {error}")

    def _log(self, step: int, section: str, values: Mapping[str, Any]) -> None:
        numbers = {
            f"{section}/{key}": float(value)
            for key, value in values.items()
            if isinstance(value, Real) and math.isfinite(value)
        }
        for service in list(self.services):
            try:
                service.log(step, numbers)
            except Exception as error:
                _log.warning(f"Logging to {service.name} has stopped, and the run goes on: {error}")
                self._close(service, finished=False)
