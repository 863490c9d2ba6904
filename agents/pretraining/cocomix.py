"""CoCoMix: a teacher's concepts, the loss with which a `ConceptModel` learns them, and what they stand for.

The concepts are the latents of a TopK sparse autoencoder (arXiv:2406.04093) of one layer's states. As a
control, the teacher's own predictions can be distilled instead.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import kl_div

from spicegym.agents.learners.learner import Metrics
from spicegym.agents.pretraining.descent import Descent
from spicegym.agents.pretraining.text import Batch, Text
from spicegym.errors import InputError
from spicegym.llm.local.concept_model import ConceptModel as ConceptModel
from spicegym.llm.local.concept_model import standardised
from spicegym.llm.local.model import LocalModel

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


TeacherLoss = Callable[[Batch, Any], Tensor]
"""From a batch and the student's output for it, to a loss at each real place."""


def attribution(strengths: Tensor, places: Tensor, gradients: Tensor, directions: Tensor) -> Tensor:
    """How the teacher's loss would rise with each active concept. `directions` is [width, concepts]."""
    return strengths * (gradients @ directions).gather(-1, places)


def pick_concepts(scores: Tensor, places: Tensor, count: int, *, absolute: bool = False) -> Tensor:
    return places.gather(-1, (scores.abs() if absolute else scores).topk(count).indices)


def concept_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """At each place, the mean over its labels of the cross-entropy."""
    return -logits.float().log_softmax(-1).gather(-1, labels).mean(-1)


@torch.no_grad()
def teacher_states(teacher: Any, batches: Sequence[Batch], layer: int) -> Tensor:
    run = teacher.base_model
    states = [run(b.inputs, use_cache=False, output_hidden_states=True).hidden_states[layer] for b in batches]
    return torch.cat([own[batch.real] for own, batch in zip(states, batches, strict=True)]).float()


def concept_labels(
    teacher: Any, autoencoder: Autoencoder, batch: Batch, count: int, absolute: bool
) -> Tensor:
    """A passage's last token is only a target, so no place is left without a gradient."""
    embedded = teacher.get_input_embeddings()(batch.inputs).requires_grad_()
    output = teacher(inputs_embeds=embedded, use_cache=False, output_hidden_states=True)
    states = output.hidden_states[autoencoder.layer]
    (gradients,) = torch.autograd.grad(batch.losses(output.logits).sum(), states)
    with torch.no_grad():
        strengths, places = autoencoder.encode(states[batch.real].float())
        scores = attribution(strengths, places, gradients[batch.real].float(), autoencoder.decoder.weight)
    return pick_concepts(scores, places, count, absolute=absolute)


def concepts(
    teacher: Any, autoencoder: Autoencoder, count: int, *, absolute: bool, shuffled: bool
) -> TeacherLoss:
    def teacher_loss(batch: Batch, output: Any) -> Tensor:
        labels = concept_labels(teacher, autoencoder, batch, count, absolute)
        if shuffled:
            generator = torch.Generator().manual_seed(int(batch.targets.sum()))
            labels = labels[torch.randperm(len(labels), generator=generator)]
        return concept_loss(output.concept_logits[batch.real], labels)

    return teacher_loss


def distillation(teacher: Any) -> TeacherLoss:
    def teacher_loss(batch: Batch, output: Any) -> Tensor:
        with torch.no_grad():
            wanted = teacher(batch.inputs, use_cache=False).logits[batch.real].float().log_softmax(-1)
        given = output.logits[batch.real].float().log_softmax(-1)
        return kl_div(given, wanted, reduction="none", log_target=True).sum(-1)

    return teacher_loss


class Pretrainer(Descent):
    """The mean over tokens of the next-token loss, plus `weight` times any teacher's loss."""

    def __init__(
        self,
        model: LocalModel,
        learning_rate: float,
        max_grad_norm: float,
        teacher_loss: TeacherLoss | None = None,
        weight: float = 0.1,
    ) -> None:
        super().__init__(model.weights.tensors, learning_rate, max_grad_norm, decay=0.1)
        self._model, self._teacher_loss, self._weight = model, teacher_loss, weight

    def learn(self, batches: Sequence[Batch], rate: float) -> Metrics:
        model, tokens = self._model, sum(len(batch.targets) for batch in batches)

        def losses(batch: Batch) -> dict[str, Tensor]:
            output = model.network.module(batch.inputs, use_cache=False)
            own = batch.losses(output.logits).sum() / tokens
            if self._teacher_loss is None:
                return {"loss": own, "next_token_loss": own}
            taught = self._teacher_loss(batch, output).sum() / tokens
            return {"loss": own + self._weight * taught, "next_token_loss": own, "teacher_loss": taught}

        with model.learning():
            metrics = self.step(map(losses, batches), rate)
            model.weights.publish()
            model.version += 1
        return metrics | {"trained_tokens": tokens}


_EXAMPLES, _TOKENS_BEFORE = 5, 8


@torch.no_grad()
def concept_examples(module: Any, text: Text) -> list[dict[str, Any]]:
    """Each concept that is ever the likeliest: how often, and the texts after which its logit is highest."""
    counts, found = Counter[int](), defaultdict[int, list[tuple[float, list[int]]]](list)
    for batch in text.in_order():
        logits, concepts = module(batch.inputs, use_cache=False).concept_logits[batch.real].max(dim=-1)
        inputs, places = batch.inputs.tolist(), batch.real.nonzero().tolist()
        for (row, place), logit, concept in zip(places, logits.tolist(), concepts.tolist(), strict=True):
            counts[concept] += 1
            found[concept].append((logit, inputs[row][max(0, place - _TOKENS_BEFORE) : place + 1]))

    def examples(concept: int) -> list[str]:
        best = [ids for _, ids in sorted(found[concept], reverse=True)[:_EXAMPLES]]
        return list(text.tokenizer.batch_decode(best, skip_special_tokens=True))

    return [
        {"concept": concept, "share": count / counts.total(), "examples": examples(concept)}
        for concept, count in counts.most_common()
    ]
