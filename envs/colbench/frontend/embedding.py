"""How alike two screenshots are to an image model."""

import functools
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel

# In transformers 5.17, the name at the top level asks for torchvision.
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from spicegym.concurrency import Worker
from spicegym.envs.colbench.frontend.page import Page, as_image
from spicegym.errors import InputError
from spicegym.llm.local.loading import quietly

_REMEMBERED_VECTORS = 512
_opening = threading.Lock()


def shared_embedder(name: str | os.PathLike[str]) -> "Embedder":
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"embedding must be a Hugging Face name or a folder, not {name!r}.")
    folder = Path(name).expanduser()
    if not folder.exists() and os.fspath(name).startswith((".", "/", "~")):
        raise InputError(f"There is no model folder {name}.")
    try:
        with _opening:
            return _open(str(folder.resolve()) if folder.exists() else os.fspath(name))
    except Exception as error:  # The hub, JSON and safetensors each raise their own kinds.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        raise InputError(
            f"Cannot use {os.fspath(name)!r} to embed screenshots: {cause}. "
            "embedding= takes an image model's Hugging Face name or folder."
        ) from error


class Embedder:
    """CLIP and its kin give their image features, and other models their pooled output.

    It runs on the CPU in fp32, an image at a time, so that a score depends on nothing but its two pages.
    """

    def __init__(self, name: str) -> None:
        with quietly():
            self._processor: Any = AutoImageProcessor.from_pretrained(
                name, backend="pil", trust_remote_code=False
            )
            loaded: Any = AutoModel.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
            )
        self._model, report = loaded
        missing = [key for key in report["missing_keys"] if not key.startswith("pooler.")]
        if missing:
            raise ValueError(f"it lacks {len(missing)} of its tensors, such as {min(missing)}")
        # A classifier's checkpoint has no pooler, and transformers would make up a random one.
        self._has_pooler = not report["missing_keys"]
        size = getattr(self._processor, "crop_size", None) or self._processor.size
        self._size = (size.get("width") or size["shortest_edge"], size.get("height") or size["shortest_edge"])
        self._vector = functools.lru_cache(_REMEMBERED_VECTORS)(lambda png: self._embed(as_image(png)))
        self._plain_vector = functools.lru_cache(_REMEMBERED_VECTORS)(self._embed_cropped)
        # A forked child needs a new thread: OpenMP hangs on one that its parent has used.
        self._worker = functools.cache(lambda process: Worker())
        # A model that gives no embedding should fail now, and not in an episode.
        self._worker(os.getpid()).submit(lambda: self._embed(Image.new("RGB", self._size))).result()

    async def cosine(self, first: Page, second: Page) -> float:
        def compare() -> float:
            return round(float(self._vector(first.png) @ self._vector(second.png)), 6)

        return await self._worker(os.getpid()).call(compare)

    async def plain_cosine(self, page: Page | None, wanted: Page) -> float:
        """As ColBench has it: each image as the model's processor crops it, and black for no page."""

        def compare() -> float:
            return round(
                float(self._plain_vector(page.png if page else None) @ self._plain_vector(wanted.png)), 6
            )

        return await self._worker(os.getpid()).call(compare)

    def _embed_cropped(self, png: bytes | None) -> np.ndarray:
        image = as_image(png) if png else Image.new("RGB", self._size)
        return self._unit_vector(self._processor(image, return_tensors="pt"))

    def _embed(self, image: Image.Image) -> np.ndarray:
        # The usual centre crop would leave out a page's sides, or all but the middle of a long one.
        image = image.resize(self._size)
        return self._unit_vector(
            self._processor(image, do_resize=False, do_center_crop=False, return_tensors="pt")
        )

    def _unit_vector(self, inputs: Any) -> np.ndarray:
        with torch.inference_mode():
            output = getattr(self._model, "get_image_features", self._model)(**inputs)
        pooled = output.get("pooler_output") if self._has_pooler else None
        vector = (output.last_hidden_state[:, 0] if pooled is None else pooled).double().numpy()
        return np.asarray(vector.ravel() / np.linalg.norm(vector))


_open = functools.lru_cache(maxsize=2)(Embedder)
