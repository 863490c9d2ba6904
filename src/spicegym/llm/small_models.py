"""The small models that environments grade with: entailment, language, reading and reward models.

Each is opened once for all copies of an environment. Nothing here needs torch until then, and
`local.small_models` has the networks.
"""

import functools
import math
import os
import pkgutil
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from spicegym.concurrency import Worker
from spicegym.errors import InfrastructureError, InputError, MissingExtraError, require_extra
from spicegym.llm.settings import ModelSettings
from spicegym.llm.specs import blaming, function_or_spec, is_function, is_server, name_of
from spicegym.text import UNSPACED

T = TypeVar("T")

ENTAILMENT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M"
READING_MODEL = "deepset/tinyroberta-squad2"
NO_ANSWER = ""
"""A reading model's empty span."""
_NETWORKS = "spicegym.llm.local.small_models"
_DOUBTS = {"This is a myth.": 0.15, "This is hearsay.": 0.5}
_WORD = re.compile(rf"\s*(?:[{UNSPACED}]|[^\s{UNSPACED}]+)")

# A forked child needs a thread of its own: OpenMP hangs on its parent's.
_workers = functools.cache(lambda process: Worker())


class Inference(NamedTuple):
    """Probabilities, which sum to 1."""

    entailment: float
    neutral: float
    contradiction: float


class Entailment:
    """Whether one text follows from another."""

    def __init__(self, name: str, function: Callable[[str, str], object]) -> None:
        self.name, self._function = name, function

    async def infer(self, premise: str, hypothesis: str) -> Inference:
        """All of both texts is read, so the work grows with their lengths: bound what a policy wrote."""
        verdict = await ask(f"The entailment model {self.name}", self._function, premise, hypothesis)
        if (inference := _as_inference(verdict)) is None:
            raise InfrastructureError(
                f"The entailment model {self.name} must give a probability, True or False, an Inference or "
                f"one of {', '.join(Inference._fields)}, not {verdict!r:.60}."
            )
        return inference

    async def is_hearsay(self, text: str) -> bool:
        """A text that only quotes a claim, as "It is a legend that…" does, still seems to entail it."""
        return any([(await self.infer(text, doubt)).entailment > bar for doubt, bar in _DOUBTS.items()])


EntailmentSource = str | os.PathLike[str] | Entailment | Callable[[str, str], object]


def load_entailment(spec: EntailmentSource = ENTAILMENT_MODEL, argument: str = "entailment") -> Entailment:
    """Open a Hugging Face name or folder, a function of premise and hypothesis, or `file.py:function`.

    The default model is downloaded and opened on first use, and any other at once, so that a wrong name is
    refused early. `argument` is what messages call the spec.
    """
    if isinstance(spec, Entailment):
        return spec
    source = function_or_spec(os.fspath(spec)) if isinstance(spec, str | os.PathLike) else spec
    if is_function(source):
        return Entailment(name_of(source), source)
    if not isinstance(source, str) or is_server(source):
        raise InputError(
            f"{argument} must be a Hugging Face name, a folder or a function of premise and hypothesis."
        )
    require_torch("An entailment model", f"{argument}= a function of premise and hypothesis")
    classifier = open_model(f"{_NETWORKS}:EntailmentClassifier", argument, source, ENTAILMENT_MODEL)
    return Entailment(source, functools.partial(_classify, classifier))


def _classify(classifier: Callable[..., Any], premise: str, hypothesis: str) -> Inference:
    return Inference(*classifier(premise, hypothesis))


def _as_inference(verdict: object) -> Inference | None:
    if isinstance(verdict, str) and verdict in Inference._fields:
        return Inference(*(float(verdict == label) for label in Inference._fields))
    if isinstance(verdict, Real | np.bool_):
        verdict = Inference(float(verdict), 1 - float(verdict), 0.0)
    return verdict if isinstance(verdict, Inference) and all(0 <= p <= 1 for p in verdict) else None


class LanguageModel:
    """How unexpected each word of a text is, to the causal model that has this name or folder."""

    def __init__(self, name: str | os.PathLike[str] = LANGUAGE_MODEL, instead: str = "judge=") -> None:
        require_torch("A language model", instead)
        self.name = name
        self._read = open_model(f"{_NETWORKS}:CausalReader", "language_model", name, LANGUAGE_MODEL)

    async def surprisals(self, context: str, parts: Sequence[str]) -> Sequence[float]:
        """Of each part after `context` and the parts before it, in nats. Parts carry their own spaces."""
        return tuple(await ask(f"The language model {self.name}", self._read, context, *parts))


def spaced_words(text: str) -> list[str]:
    """Each word with the space before it. In a script without spaces, each character is a word."""
    return _WORD.findall(f" {text.strip()}")


class ReadingModel:
    """Which span of a passage answers a question, to the extractive model that has this name or folder."""

    def __init__(self, name: str | os.PathLike[str] = READING_MODEL, instead: str = "examiner=") -> None:
        require_torch("A reading model", instead)
        self.name = name
        self._read = open_model(f"{_NETWORKS}:SpanReader", "reading_model", name, READING_MODEL)

    async def answers(self, question: str, passage: str) -> Mapping[str, float]:
        """The likeliest spans, and `NO_ANSWER`, each with its probability."""
        return dict(await ask(f"The reading model {self.name}", self._read, question, passage))


class Scorer:
    """A reward model: anything that gives a reply one number. Calls awaited together may be batched."""

    def __init__(self, name: str, function: Callable[[str, str], Awaitable[object]]) -> None:
        self.name, self._function = name, function

    async def score(self, prompt: str, reply: str) -> float:
        """Higher is better. The scale is the scorer's own."""
        value = await self._function(prompt, reply)
        if not isinstance(value, Real):
            raise InputError(f"The reward model {self.name} must return a number, not {value!r:.60}.")
        if not math.isfinite(value):
            raise InfrastructureError(f"The reward model {self.name} gave the score {value}.")
        return float(value)


ScorerSource = str | os.PathLike[str] | Scorer | Callable[[str, str], float]


def load_scorer(spec: ScorerSource, **settings: Any) -> Scorer:
    """Open a sequence classifier's name or folder, a function of prompt and reply, or `file.py:function`."""
    if isinstance(spec, Scorer):
        return spec
    if is_server(spec):
        raise InputError("A reward model runs in process. To ask a server, pass a function that calls it.")
    source = function_or_spec(os.fspath(spec)) if isinstance(spec, str | os.PathLike) else spec
    if isinstance(source, str):
        require_extra("train", "Running a reward model", "torch", "transformers")
        from spicegym.llm.local.small_models import RewardClassifier

        classifier = RewardClassifier(source, ModelSettings.parse(settings))
        return Scorer(classifier.name, classifier.score)
    if not is_function(source):
        raise InputError(f"A reward model is a name, a folder or a function, not a {type(source).__name__}.")
    name = name_of(source)
    return Scorer(name, functools.partial(ask, f"The reward model {name}", source, thread=Worker()))


def open_model(kind: str, argument: str, name: object, default: str) -> Callable[..., Any]:
    """`kind` is `module:Class`. The default waits for its first use, and a wrong name is refused at once."""
    if name == default:
        return functools.partial(_call_default, kind, argument, default)
    model: Callable[..., Any] = on_worker(lambda: open_shared(pkgutil.resolve_name(kind), argument, name))
    return model


def _call_default(kind: str, argument: str, name: str, *arguments: object) -> Any:
    try:
        model = open_shared(pkgutil.resolve_name(kind), argument, name)
    except InputError as error:
        raise InfrastructureError(f"{error} Without a network, pass a folder that holds it.") from error
    return model(*arguments)


def open_shared(kind: Callable[[str], T], argument: str, name: object) -> T:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"{argument} must be a Hugging Face name or a folder, not {name!r}.")
    folder = Path(name).expanduser()
    try:
        opened: T = _opened(kind, str(folder.resolve() if folder.exists() else name))
    except Exception as error:  # The hub, JSON and safetensors each raise their own kinds.
        missing = not folder.exists() and str(name).startswith((".", "/", "~"))
        cause = "there is no such folder" if missing else str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot open {str(name)!r} for {argument}=: {cause}.") from error
    return opened


@functools.lru_cache(maxsize=8)
def _opened(kind: Callable[[str], Any], name: str) -> Any:
    return kind(name)


def require_torch(purpose: str, instead: str) -> None:
    """`instead` is what a user without torch can pass."""
    try:
        require_extra("train", purpose, "torch", "transformers")
    except MissingExtraError as error:
        raise MissingExtraError(f"{error} (or pass {instead})") from None


def worker() -> Worker:
    """The thread for these models, and for users' functions that stand in for them."""
    return _workers(os.getpid())


def on_worker(function: Callable[[], T]) -> T:
    return worker().submit(function).result()


async def ask(
    subject: str, function: Callable[..., T], *arguments: object, thread: Worker | None = None
) -> T:
    """Call a model off the event loop. `subject` is what a message calls it."""
    with blaming(subject):
        return await (thread or worker()).call(functools.partial(function, *arguments))
