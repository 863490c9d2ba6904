"""The two ways for weights to reach a server: a folder that both can see, and the engine's own broadcast."""

import asyncio
import collections
import contextlib
import datetime
import functools
import re
import shutil
import socket
import tempfile
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from spicegym.concurrency import Worker, gather, wait_for
from spicegym.disk import explaining_write_failure
from spicegym.errors import InfrastructureError, InputError, SpicegymError, require_extra
from spicegym.llm.local.loading import quietly
from spicegym.llm.remote.engine import Engine, Manifest
from spicegym.llm.remote.launching import free_port
from spicegym.llm.remote.vllm import VLLM

# A server holds all of one part at once, beside its model.
_PART_BYTES = 2**29
_LAYER = re.compile(r".*?\.\d+\.")
_TIMEOUT = datetime.timedelta(minutes=5)


class Staging:
    """A new folder for each version, since vLLM's cache knows an adapter by its path.

    The last one stays until the next has been taken up, for a server that restarts.
    """

    def __init__(self, module: Any, parent: str | None) -> None:
        self._module = module
        self._parent = Path(parent or tempfile.gettempdir()).expanduser().absolute()
        self._kept: Path | None = None

    @contextlib.contextmanager
    def model(self, label: str, tensors: dict[str, Tensor]) -> Iterator[str]:
        with self._replacing(label) as folder:
            with explaining_write_failure(folder), quietly():
                self._module.save_pretrained(folder, state_dict=tensors)
            yield _readable(folder)

    @contextlib.contextmanager
    def adapter(self, label: str, tensors: Mapping[str, Tensor]) -> Iterator[str]:
        renamed = as_in_checkpoint(self._module, tensors)
        named = {f"base_model.model.{name.replace('.default', '')}": t for name, t in renamed.items()}
        with self._replacing(label) as folder:
            with explaining_write_failure(folder):
                self._module.peft_config["default"].save_pretrained(folder)
                save_file(named, folder / "adapter_model.safetensors")
            yield _readable(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._kept:
            shutil.rmtree(self._kept, ignore_errors=True)

    @contextlib.contextmanager
    def _replacing(self, label: str) -> Iterator[Path]:
        unused: Path | None = self._parent / label
        try:
            yield self._parent / label
            self._kept, unused = unused, self._kept
        finally:
            if unused:
                shutil.rmtree(unused, ignore_errors=True)


class Broadcast:
    """A process group with each server, in which the learner is rank 0. `host` is how they reach it."""

    def __init__(self, engines: Sequence[Engine], host: str, module: Any) -> None:
        self._engines, self._host, self._module, self._device = engines, host, module, module.device
        self._name = f"spicegym_{uuid.uuid4().hex[:8]}"
        self._channels: dict[Engine, Callable[[Tensor], object]] = {}
        self._worker = Worker()

    def __enter__(self) -> Self:
        for engine in self._engines:
            self._channels[engine] = wait_for(self._join(engine))
        return self

    def __exit__(self, *_: object) -> None:
        for engine in self._channels:
            with contextlib.suppress(SpicegymError):
                wait_for(engine.leave_broadcast(self._name))
        self._channels.clear()

    def sender(self, label: str, tensors: Mapping[str, Tensor]) -> Callable[[Engine], Awaitable[None]]:
        # One server at a time: NCCL may deadlock when groups on one GPU interleave.
        turn = asyncio.Lock()

        async def send_to(engine: Engine) -> None:
            # One part at a time, since converting may copy it.
            converted = (as_in_checkpoint(self._module, part) for part in _parts(tensors))
            parts = (
                (_manifest(part), functools.partial(self._blocking, self._send, engine, part))
                for part in converted
            )
            # A restarted server has left the group, and a broadcast to it would never end.
            if await engine.read_label() != engine.label:
                raise InfrastructureError(f"The server at {engine.url} has restarted and lost the weights.")
            async with turn:
                await engine.receive_weights(self._name, parts, label)

        return send_to

    async def _join(self, engine: Engine) -> Any:
        port, size = free_port(), await engine.count_workers() + 1
        backend = "nccl" if self._device.type == "cuda" else "gloo"
        opener = self._open_vllm if isinstance(engine, VLLM) else self._open_sglang
        joining = engine.join_broadcast(self._host, port, size, self._name, backend)
        return (await gather([self._blocking(opener, port, size), joining]))[0]

    def _open_sglang(self, port: int, size: int) -> Callable[[Tensor], object]:
        """The group that SGLang makes with torch's helper, without touching the learners' own groups."""
        listener = socket.create_server((self._host, port))  # Or torch would listen on every interface.
        c10d: Any = dist  # Which of its classes exist depends on how torch was built.
        store = c10d.TCPStore(self._host, port, size, True, _TIMEOUT, master_listen_fd=listener.detach())
        for prefix in (self._name, f"{self._name}/", f"{self._device.type}/"):
            store = c10d.PrefixStore(prefix, store)
        kind = c10d.ProcessGroupNCCL if self._device.type == "cuda" else c10d.ProcessGroupGloo
        group = kind(store, 0, size)
        return lambda tensor: group.broadcast(tensor, 0).wait()

    def _open_vllm(self, port: int, size: int) -> Callable[[Tensor], object]:
        require_extra("vllm", "Broadcasting weights to vLLM", "vllm")
        from vllm.distributed.weight_transfer.nccl_common import stateless_init_process_group

        group = stateless_init_process_group(self._host, port, 0, size, self._device)
        return lambda tensor: group.broadcast(tensor, src=0)

    def _send(self, engine: Engine, part: Mapping[str, Tensor]) -> None:
        for tensor in part.values():
            self._channels[engine](tensor.to(self._device).contiguous())

    async def _blocking(self, function: Callable[..., Any], *arguments: Any) -> Any:
        def on_device() -> Any:
            if self._device.type == "cuda":
                torch.cuda.set_device(self._device)
            return function(*arguments)

        try:
            return await self._worker.call(on_device)
        except (RuntimeError, OSError) as error:
            cause = str(error).strip().splitlines()[0]
            raise InfrastructureError(
                f"Broadcasting from broadcast_host={self._host} failed: {cause}"
            ) from error


def as_in_checkpoint(module: Any, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Servers know the names in a model's files. transformers renames some on loading, and fuses experts."""
    return dict(revert_weight_conversion(module, dict(tensors)))


def check_nccl(engine: Engine, stated: str | None) -> None:
    """Two versions of NCCL may wait for each other for ever, and neither says why."""
    c10d: Any = dist
    ours = ".".join(map(str, c10d.ProcessGroupNCCL.get_runtime_nccl_version()))
    theirs = stated or wait_for(engine.nccl_version())
    ways_out = "Set server_nccl to what `pip list | grep nccl` shows there, or use weights_via=folder."
    if theirs is None:
        raise InputError(
            f"A broadcast needs the learner's NCCL, {ours}, and the server at {engine.url} "
            f"does not say which it has. {ways_out}"
        )
    if theirs != ours:
        raise InputError(
            f"The learner has NCCL {ours} and the server at {engine.url} has {theirs}, so a broadcast could "
            f"hang. Install the same torch for both. Or has the server's NCCL been replaced? {ways_out}"
        )


def _readable(folder: Path) -> str:
    """safetensors writes for its owner alone, and the server may be another user. The umask should decide."""
    for file in folder.iterdir():
        file.chmod(folder.stat().st_mode & 0o666)
    return str(folder)


def _parts(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """Whole layers, since both a checkpoint and a server may join several of a layer's tensors into one."""
    layers = collections.defaultdict[str, dict[str, Tensor]](dict)
    for name, tensor in tensors.items():
        layers[found[0] if (found := _LAYER.match(name)) else ""][name] = tensor
    part: dict[str, Tensor] = {}
    for layer in layers.values():
        if part and sum(tensor.nbytes for tensor in (part | layer).values()) > _PART_BYTES:
            yield part
            part = {}
        part |= layer
    yield part


def _manifest(part: Mapping[str, Tensor]) -> Manifest:
    dtypes = [str(tensor.dtype).removeprefix("torch.") for tensor in part.values()]
    return Manifest(list(part), dtypes, [list(tensor.shape) for tensor in part.values()])
