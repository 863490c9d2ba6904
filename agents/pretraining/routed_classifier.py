"""An image model with a pool of experts, and a linear head for each task."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, layer_norm, linear

from spicegym.errors import InputError, require_extra
from spicegym.llm.local.experts import ExpertPool
from spicegym.llm.local.loading import backbone_of, choose_device, explaining_failure, quietly, save_backbone

if TYPE_CHECKING:
    from PIL import Image

_AT_ONCE = 32


class RoutedClassifier:
    """Opens the model folder of an `igsp` run on images, or a backbone to start one from. It runs in fp32."""

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        device: str = "auto",
        image_size: int | None = None,
        lora_modules: Sequence[str] = (),
    ) -> None:
        require_extra("frontend", "Reading images", "PIL")
        from transformers import AutoModel
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        name = os.path.expanduser(name)  # noqa: PTH111 - a hub name is not a path
        self.version, self.device = 0, choose_device(device)
        with explaining_failure(name), quietly():
            loaded: Any = AutoModel.from_pretrained(
                backbone_of(name), dtype=torch.float32, output_loading_info=True, trust_remote_code=False
            )
        module, report = loaded
        if "pixel_values" not in inspect.signature(module.forward).parameters:
            raise InputError(f"{name} reads no images. Name one that does, such as facebook/dinov2-small.")
        with explaining_failure(name):
            self._processor: Any = AutoImageProcessor.from_pretrained(
                name, backend="pil", trust_remote_code=False
            )
        # A pooler is never used, so one that transformers made up does no harm.
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
            raise InputError(f"The model {name!r} lacks {len(missing)} of its tensors, such as {missing[0]}.")
        self._whole = module.eval().to(self.device)
        self._module = getattr(module, "vision_model", module)
        own = getattr(self._processor, "crop_size", None) or self._processor.size
        side = image_size or own.get("height") or own["shortest_edge"]
        if isinstance(patch := getattr(self._module.config, "patch_size", None), int) and side < patch:
            raise InputError(f"image_size must be at least {patch}, the size of this model's patches.")
        self._processor.crop_size = {"height": side, "width": side}  # So that a saved model keeps its size.
        self._side, self.pool = side, ExpertPool(self._module, lora_modules)
        self.pool.read(name)

    @torch.no_grad()
    def classify(self, images: Sequence["Image.Image"], task: str | int | None = None) -> list[str]:
        """Each image's class in `task`, a name or a place from 0, or else in the task that it resembles."""
        tasks = self.route(images) if task is None else [self.pool.number_of(task)] * len(images)
        labels: dict[int, str] = {}
        for number in sorted(set(tasks)):
            own = [index for index, chosen in enumerate(tasks) if chosen == number]
            best = self._logits(number, [images[index] for index in own]).argmax(dim=-1).tolist()
            labels |= {index: self.pool.tasks[number].classes[c] for index, c in zip(own, best, strict=True)}
        return [labels[index] for index in range(len(images))]

    @torch.no_grad()
    def route(self, images: Sequence["Image.Image"]) -> list[int]:
        """Each image's task. It is always the nearest, since the bare backbone has no classes."""
        if not self.pool.tasks:
            raise InputError("This model has learned no task. Open the model/ folder of an igsp run.")
        features = self.features(images) if images else ()
        return [self.pool.nearest(feature, or_none=False) or 0 for feature in features]

    def features(self, images: Sequence["Image.Image"], task: int | None = None) -> Tensor:
        """The mean of the last layer's states, with a task's experts or none."""
        from spicegym.agents.pretraining.images import as_rgb

        found = []
        for start in range(0, len(images), _AT_ONCE):
            sized = [as_rgb(image).resize((self._side, self._side)) for image in images[start:][:_AT_ONCE]]
            inputs = self._processor(sized, do_resize=False, do_center_crop=False, return_tensors="pt")
            with self.pool.using(task):
                output = self._module(inputs["pixel_values"].to(self.device), interpolate_pos_encoding=True)
            states = output.last_hidden_state
            found.append(states.mean(dim=1) if states.dim() == 3 else states.mean(dim=(2, 3)))
        return torch.cat(found)

    def add_head(self, classes: Sequence[str]) -> None:
        """Give the pool's last task a linear head for these classes."""
        task = len(self.pool.tasks) - 1
        centre = self.pool.tensors[f"centre:{task}"]
        self.pool.tasks[task].classes = list(classes)
        self.pool.tensors[f"head:{task}"] = centre.new_zeros(len(classes), len(centre) + 1)

    def loss(self, task: int, images: Sequence["Image.Image"], labels: Sequence[str]) -> Tensor:
        """The cross-entropy of a task's head."""
        wanted = [self.pool.tasks[task].classes.index(label) for label in labels]
        return cross_entropy(self._logits(task, images), torch.tensor(wanted, device=self.device))

    @property
    def weights(self) -> ExpertPool:
        """What is trained: the experts and heads."""
        return self.pool

    def restore(self, tensors: Mapping[str, Tensor], version: int) -> None:
        """Take the weights of a checkpoint."""
        self.pool.load(tensors)

    def export(self, masters: Mapping[str, Tensor], folder: Path) -> None:
        """Write a folder that this class opens."""
        save_backbone(self._whole, folder)
        self._processor.save_pretrained(folder)
        self.pool.write(masters, folder)

    def _logits(self, task: int, images: Sequence["Image.Image"]) -> Tensor:
        features, head = self.features(images, task), self.pool.tensors[f"head:{task}"]
        return linear(layer_norm(features, features.shape[-1:]), head[:, :-1], head[:, -1])
