"""iGSP's model: a growing pool of low-rank experts beside a frozen model's linear layers.

The formulas are ours. A layer gives `W x + sum_j p_j(x) B_j A_j x`, where `p` is the softmax of the selected
task's router.
"""

import contextlib
import functools
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import linear, normalize
from transformers.pytorch_utils import Conv1D

from spicegym.errors import InputError, check_format, unknown_name
from spicegym.llm.local.layers import speed_up_on_cpu
from spicegym.llm.local.loading import EXPERTS, open_module, save_backbone
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.network import Network
from spicegym.llm.local.prefix_tree import Ids
from spicegym.llm.local.sampler import Draft, Drawn, InProcess, Sampler
from spicegym.llm.local.weights import MasterWeights
from spicegym.llm.settings import TrainableSettings
from spicegym.model import Request

Method = Literal["igsp", "shared", "separate"]
ROUTER_GAIN = 5.0
"""Scales a router's logits, so that under Adam it learns this many times as fast as an expert."""
_FORMAT = 1
_DESCRIPTION = "description"
_NEAR_SHARE = 0.99


@dataclass
class Task:
    name: str
    blocks: list[int]
    """The tasks whose experts it draws on. It trains the last one's."""
    radius: float | None
    """How far from its centre an input may lie and still be taken for one of its own."""
    classes: list[str] = field(default_factory=list)


def expansion_penalty(use: Tensor, down: Tensor, up: Tensor) -> Tensor:
    """The sum over experts of `use * |B A|^2`, for `down` and `up` of shape [experts, rank, width]."""
    return (use * ((down @ down.mT) * (up @ up.mT)).sum(dim=(1, 2))).sum()


class ExpertPool:
    """`tensors` are `LAYER:down:TASK`, `LAYER:up:TASK`, `LAYER:router:TASK`, `centre:TASK`, `head:TASK`."""

    dtype = torch.float32

    def __init__(self, module: Any, modules: Sequence[str] = ()) -> None:
        """With no `modules`, experts go on every linear layer but a language model's head."""
        self.tasks: list[Task] = []
        self.tensors: dict[str, Tensor] = {}
        self._device = module.device
        self._selected: int | None = None
        self._use: dict[str, Tensor] | None = None
        self._widths: dict[str, tuple[int, int]] = {}
        head = module.get_output_embeddings()
        for name, layer in module.requires_grad_(False).named_modules():
            if isinstance(layer, torch.nn.Linear | Conv1D) and layer is not head:
                first, second = layer.weight.shape
                self._widths[name] = (first, second) if isinstance(layer, Conv1D) else (second, first)
                layer.register_forward_hook(functools.partial(self._add_experts, name))
        known = {name.rpartition(".")[2] for name in self._widths}
        if strays := [name for name in modules if name not in known]:
            raise unknown_name("linear layer in lora_modules", strays[0], known)
        if not known:
            raise InputError(f"{type(module).__name__} has no linear layer to put experts on.")
        self._layers = [name for name in self._widths if name.rpartition(".")[2] in (modules or known)]

    def add_task(
        self, name: str, features: Tensor, method: Method, *, rank: int, candidates: int, seed: int
    ) -> None:
        """Give the next task its new experts, which change nothing yet. `features` are of its inputs."""
        number, features = len(self.tasks), normalize(features.float(), dim=-1)
        blocks = {"igsp": list(range(number + 1)), "shared": [0], "separate": [number]}[method]
        centre = self.tensors[f"centre:{number}"] = features.mean(dim=0)
        radius = (features - centre).norm(dim=-1).quantile(_NEAR_SHARE).item()
        self.tasks.append(Task(name, blocks, None if method == "shared" else radius))
        if blocks[-1] != number:
            return
        generator, count = torch.Generator().manual_seed(seed), candidates if method == "igsp" else 1
        for layer in self._layers:
            inputs, outputs = self._widths[layer]
            down = (2 * torch.rand(count, rank, inputs, generator=generator) - 1) / math.sqrt(inputs)
            self.tensors[f"{layer}:down:{number}"] = down.to(self._device)
            self.tensors[f"{layer}:up:{number}"] = centre.new_zeros(count, rank, outputs)
            if (experts := sum(len(self.tensors[f"{layer}:down:{block}"]) for block in blocks)) > 1:
                self.tensors[f"{layer}:router:{number}"] = centre.new_zeros(experts, inputs + 1)

    def unfreeze(self, task: int, *, routers: bool) -> dict[str, Tensor]:
        """Freeze all but this task's own experts, its head and perhaps its routers. Returns those."""
        block = self.tasks[task].blocks[-1]
        own = (f":down:{block}", f":up:{block}", f"head:{task}")
        trained = (*own, f":router:{task}") if routers else own
        for name, tensor in self.tensors.items():
            tensor.requires_grad_(name.endswith(trained) and tensor.numel() > 0)
        return self.unfrozen()

    def unfrozen(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.named_parameters() if tensor.requires_grad}

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """By name, as loading changes the order, and with it how the gradient's norm is rounded."""
        return iter(sorted(self.tensors.items()))

    @contextlib.contextmanager
    def using(self, task: int | None) -> Iterator[None]:
        """Run the model with this task's experts. With None it is the bare backbone."""
        before, self._selected = self._selected, task
        try:
            yield
        finally:
            self._selected = before

    @contextlib.contextmanager
    def watching(self) -> Iterator[dict[str, Tensor]]:
        """Gives each router's mean probabilities, over the tokens of its latest pass."""
        self._use = {}
        try:
            yield self._use
        finally:
            self._use = None

    def penalty(self, task: int, use: Mapping[str, Tensor]) -> Tensor:
        """What the task's candidates cost, summed over the layers."""
        total = torch.zeros((), device=self._device)
        for layer, shares in use.items():
            down, up = (self.tensors[f"{layer}:{half}:{task}"] for half in ("down", "up"))
            total = total + expansion_penalty(shares[len(shares) - len(down) :], down, up)
        return total

    @torch.no_grad()
    def prune(self, task: int, use: Mapping[str, Tensor], least: float) -> None:
        """Drop the candidates whose use is under `least`. A layer always keeps an expert."""
        for layer, shares in use.items():
            old = len(shares) - len(self.tensors[f"{layer}:down:{task}"])
            kept = shares >= least
            kept[:old] = True
            if not kept.any():
                kept[shares.argmax()] = True
            for half in ("down", "up"):
                self.tensors[f"{layer}:{half}:{task}"] = self.tensors[f"{layer}:{half}:{task}"][kept[old:]]
            router = self.tensors.pop(f"{layer}:router:{task}")[kept]
            if len(router) > 1:
                self.tensors[f"{layer}:router:{task}"] = router

    def nearest(self, feature: Tensor, *, or_none: bool = True) -> int | None:
        """The task whose centre is nearest, unless the feature lies beyond that task's radius."""
        if not self.tasks:
            return None
        centres = torch.stack([self.tensors[f"centre:{task}"] for task in range(len(self.tasks))])
        distances = (centres - normalize(feature.float(), dim=-1)).norm(dim=-1)
        task = int(distances.argmin())
        radius = self.tasks[task].radius
        # The margin is for rounding, where a task's inputs are all alike.
        return None if or_none and radius is not None and distances[task] > radius + 1e-5 else task

    def number_of(self, task: str | int) -> int:
        """A task by its name, or by its place from 0."""
        names = [each.name for each in self.tasks]
        if isinstance(task, int) and 0 <= task < len(names):
            return task
        if task not in names:
            raise unknown_name("task", task, names)
        return names.index(str(task))

    def counts(self) -> dict[str, int]:
        def named(*kinds: str) -> list[Tensor]:
            return [tensor for name, tensor in self.tensors.items() if any(kind in name for kind in kinds)]

        return {
            "experts": sum(map(len, named(":down:"))),
            "expert parameters": sum(tensor.numel() for tensor in named(":down:", ":up:")),
            "router parameters": sum(tensor.numel() for tensor in named(":router:")),
        }

    def state(self) -> dict[str, Tensor]:
        """The description is a tensor too, so that a checkpoint can hold it."""
        text = json.dumps({"format": _FORMAT, "tasks": [asdict(task) for task in self.tasks]})
        tensors = {name: tensor.detach().contiguous() for name, tensor in self.tensors.items()}
        return tensors | {_DESCRIPTION: torch.tensor(list(text.encode()), dtype=torch.uint8)}

    def load(self, state: Mapping[str, Tensor]) -> None:
        description = json.loads(bytes(state[_DESCRIPTION].tolist()))
        check_format("The file of experts", description["format"], _FORMAT)
        tensors = {name: t.to(self._device, copy=True) for name, t in state.items() if name != _DESCRIPTION}
        for name, tensor in tensors.items():
            layer, _, kind = name.rpartition(":")[0].rpartition(":")
            if kind in ("down", "up") and tensor.shape[-1] != self._widths.get(layer, (0, 0))[kind == "up"]:
                raise InputError(f"The experts of {layer} do not fit this model.")
        self.tasks, self.tensors = [Task(**task) for task in description["tasks"]], tensors

    def read(self, folder: str | Path) -> None:
        """Take up the experts in a model's folder, if it has any."""
        if (path := Path(folder) / EXPERTS).exists():
            try:
                self.load(load_file(path))
            except InputError:
                raise
            except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
                raise InputError(f"{path} is damaged ({error}). Was it copied only in part?") from error

    @staticmethod
    def write(state: Mapping[str, Tensor], folder: Path) -> None:
        save_file(dict(state), folder / EXPERTS)

    def _add_experts(self, layer: str, _: Any, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if self._selected is None or f"{layer}:down:0" not in self.tensors:
            return output
        inputs, blocks = arguments[0].float(), self.tasks[self._selected].blocks
        down, up = (
            torch.cat([self.tensors[f"{layer}:{half}:{b}"] for b in blocks]) for half in ("down", "up")
        )
        codes = linear(inputs, down.flatten(0, 1))
        if (router := self.tensors.get(f"{layer}:router:{self._selected}")) is not None:
            # It reads the input's direction alone, since lengths differ a hundredfold between layers.
            length = inputs.norm(dim=-1, keepdim=True).clamp_min(1e-6)
            shares = (ROUTER_GAIN * (linear(inputs, router[:, :-1]) / length + router[:, -1])).softmax(-1)
            codes = (codes.unflatten(-1, down.shape[:2]) * shares[..., None]).flatten(-2)
            if self._use is not None:
                self._use[layer] = shares.reshape(-1, len(router)).mean(dim=0)
        return output + (codes @ up.flatten(0, 1)).to(output.dtype)


class ModelWithExperts(LocalModel):
    """A language model with a pool. A conversation gets the experts of the task that it resembles.

    With `task`, a name or a place from 0, all get that task's. `settings` are a model's, such as `precision`.
    """

    def __init__(self, name: str | os.PathLike[str], task: str | int | None = None, **settings: Any) -> None:
        parsed = TrainableSettings.parse(settings)
        if parsed.lora_rank or parsed.sampler != "local":
            raise InputError("Routed experts run in process and are not LoRA: drop lora_rank and sampler.")
        super().__init__(os.fspath(name), parsed)
        self.pool.read(self.name)
        self.task = None if task is None else self.pool.number_of(task)

    @functools.cached_property
    def weights(self) -> MasterWeights:
        return PoolWeights(self)

    @torch.no_grad()
    def feature(self, text: str) -> Tensor:
        """The mean of its tokens' embeddings, which costs no pass through the model."""
        ids = torch.tensor(self.chat.reply_ids(text), device=self.device)
        mean: Tensor = self.network.module.get_input_embeddings()(ids).float().mean(dim=0)
        return mean

    def route(self, prompt: str) -> int | None:
        """The task of a conversation that opens so, or None for the bare backbone."""
        return self.pool.nearest(self.feature(prompt)) if self.task is None else self.task

    def export(self, masters: Mapping[str, Tensor], folder: Path) -> None:
        """The backbone as it was, with the experts in a file beside it."""
        save_backbone(open_module(self.source, "fp32", without_experts=True), folder)
        self._tokenizer.save_pretrained(folder)
        self.pool.write(masters, folder)

    def _open_network(self, settings: TrainableSettings) -> Network:
        module = open_module(self.name, self.precision, without_experts=True).to(self.device)
        speed_up_on_cpu(module)
        self.pool = ExpertPool(module, settings.lora_modules)
        return Network(module, settings.share_prefixes)

    def _open_sampler(self, settings: TrainableSettings) -> Sampler:
        return _Routing(self)


class PoolWeights(MasterWeights):
    """A learner changes the unfrozen tensors, and a checkpoint holds the whole pool."""

    def __init__(self, model: ModelWithExperts) -> None:
        super().__init__(model.pool, model.source, None, model.world)
        self._pool = model.pool

    def state(self) -> dict[str, Tensor]:
        return self._pool.state()

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        self._pool.load(tensors)


class _Routing(Sampler):
    """A sampler for each task, since two tasks cannot share a pass or a prompt's cache."""

    is_exact = True

    def __init__(self, model: ModelWithExperts) -> None:
        self._model, self._samplers, self._version = model, dict[int | None, _OfTask](), 0

    async def draw(self, request: Request, prompt: Ids) -> Drawn:
        model = self._model
        task = model.route(request.messages[0]["content"])
        if task not in self._samplers:
            self._samplers[task] = _OfTask(model, task)
            self._samplers[task].update(model.weights, self._version)
        return await self._samplers[task].draw(request, prompt)

    def make_room(self) -> bool:
        for sampler in self._samplers.values():
            sampler.make_room()
        return False

    def update(self, weights: MasterWeights, version: int) -> None:
        self.make_room()
        self._samplers, self._version = {}, version


class _OfTask(InProcess):
    def __init__(self, model: ModelWithExperts, task: int | None) -> None:
        super().__init__(model.network, model.chat, model.kv_budget, is_copy=False, may_round=False)
        self._pool, self._task = model.pool, task

    def _sample(self, drafts: list[Draft]) -> Iterator[list[tuple[int, int]]]:
        tokens = super()._sample(drafts)
        while True:
            # The tasks' samplers take turns, a token at a time.
            with self._pool.using(self._task):
                finished = next(tokens, None)
            if finished is None:
                return
            yield finished
