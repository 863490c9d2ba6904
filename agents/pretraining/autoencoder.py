"""A TopK sparse autoencoder (arXiv:2406.04093) of one layer's states. Its latents are CoCoMix's concepts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from spicegym.errors import InputError
from spicegym.llm.local.concept_model import standardised

FOLDER, _FILE = "autoencoder", "autoencoder.safetensors"
_TENSORS = ("encoder.weight", "decoder.weight", "latent_bias", "pre_bias")


class Autoencoder(nn.Module):
    def __init__(self, width: int, concepts: int, active: int, layer: int, seed: int = 0) -> None:
        """It reads the states after `layer` layers."""
        super().__init__()
        self.width, self.concepts, self.active, self.layer, self.version = width, concepts, active, layer, 0
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.encoder = nn.Linear(width, concepts, bias=False)
            self.decoder = nn.Linear(concepts, width, bias=False)
        self.latent_bias = nn.Parameter(torch.zeros(concepts))
        self.pre_bias = nn.Parameter(torch.zeros(width))
        self.normalise()
        with torch.no_grad():
            # At this scale, the first reconstructions are about as long as the states.
            self.encoder.weight.copy_(self.decoder.weight.T * min(1.0, (width / active) ** 0.5 / 4))

    def encode(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The strengths of each state's active concepts, and which those are."""
        scores = self.encoder(standardised(states)[0] - self.pre_bias) + self.latent_bias
        strengths, places = scores.topk(self.active)
        return strengths.relu(), places

    def losses(self, states: Tensor) -> dict[str, Tensor]:
        """The squared error, as a share of a standardised state's, and the share of concepts in use."""
        strengths, places = self.encode(states)
        concepts = states.new_zeros(len(states), self.concepts).scatter(-1, places, strengths)
        error = self.decoder(concepts) + self.pre_bias - standardised(states)[0]
        return {"loss": error.square().mean(), "concepts_used": concepts.any(dim=0).float().mean()}

    @torch.no_grad()
    def normalise(self) -> None:
        """Give each concept's direction a length of 1."""
        self.decoder.weight /= self.decoder.weight.norm(dim=0)

    @property
    def weights(self) -> Self:
        return self

    def state(self) -> dict[str, Tensor]:
        return dict(self.state_dict())

    def restore(self, tensors: Mapping[str, Tensor], version: int) -> None:
        self.load_state_dict(tensors)

    def export(self, masters: Mapping[str, Tensor], folder: Path) -> None:
        folder.mkdir()
        save_file(dict(masters), folder / _FILE, {"active": str(self.active), "layer": str(self.layer)})


def load_autoencoder(source: str | Path, active: int, layer: int) -> Autoencoder:
    """From a file, its folder or its run. `active` and `layer` are for a file that does not state them."""
    paths = [Path(source) / FOLDER / _FILE, Path(source) / _FILE, Path(source)]
    if not (path := next((path for path in paths if path.is_file()), None)):
        raise InputError(f"There is no autoencoder at {source}. Name a cocomix run or a .safetensors file.")
    try:
        with safe_open(path, "pt") as file:
            stated, tensors = file.metadata() or {}, {name: file.get_tensor(name) for name in _TENSORS}
        concepts, width = tensors["encoder.weight"].shape
        active, layer = int(stated.get("active", active)), int(stated.get("layer", layer))
        if not 0 < active <= concepts:
            raise ValueError(f"{active} of its {concepts} concepts cannot be active")
        if not all(tensor.float().isfinite().all() for tensor in tensors.values()):
            raise ValueError("some of its numbers are NaN or infinite")
        autoencoder = Autoencoder(width, concepts, active, layer)
        autoencoder.load_state_dict(tensors)
    except (SafetensorError, OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{path} is not an autoencoder ({' '.join(str(error).split())}). "
            f"It must be a safetensors file of {', '.join(_TENSORS)}."
        ) from error
    return autoencoder
