"""Bundled tasks. The hidden values are drawn apart from the request, so it tells nothing about them."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from random import Random
from string import Template
from typing import Any

from spicegym.envs.colbench.backend import pipelines, starters, unseen
from spicegym.envs.colbench.backend.collaborator import stems
from spicegym.envs.colbench.backend.pipelines import designs_of
from spicegym.envs.colbench.backend.scoring import Case, Fact, Task
from spicegym.envs.colbench.backend.templates import Design
from spicegym.seeds import derive_seed
from spicegym.tasks import pick_split

LEVELS = (1, 2, 3)
_TESTS = 10
_CANDIDATES = 40


def generate(number: int, level: int, split: str, keeps_twins: bool = False) -> Task:
    """Runs of format 1 keep their twins."""
    rng = Random(derive_seed("colbench", level, number))
    design = pick_design(rng, level, split, keeps_twins)
    return drawn_from(design, rng, "all" if keeps_twins else split_of_values(level, split))


def split_of_values(level: int, split: str) -> str:
    """At level 1 a family's requests differ only in names, so the splits must differ in hidden values."""
    return split if level == 1 and split != "unseen" else "all"


def pick_design(rng: Random, level: int, split: str, keeps_twins: bool = False) -> Design:
    return rng.choice(rng.choice(_families(level, split, keeps_twins)))


def drawn_from(design: Design, rng: Random, split: str = "all") -> Task:
    """The slot with the most values takes one of those in `split`."""
    slots = _slots(design)
    widest = max(slots, key=lambda slot: len(slots[slot]))
    allowed = pick_split(list(slots[widest]), split)
    while True:
        said = {slot: rng.choice(list(options)) for slot, options in slots.items()}
        if said[widest] in allowed and (cases := _telling_cases(design, said, rng)):
            break
    facts = []
    for secret in design.secrets:
        cues = stems(secret.cues)
        facts.append(Fact(Template(secret.answer).substitute(said), secret.question, cues, cues))
    request = f"{design.request}\ndef {design.name}({design.parameters}):"
    return Task(request, design.name, _source(design, said), cases, facts=facts)


@functools.cache
def terms_of(level: int, is_unseen: bool = False) -> frozenset[str]:
    """Every cue of a level."""
    return stems(
        " ".join({secret.cues for design in _designs(level, is_unseen) for secret in design.secrets})
    )


@functools.cache
def _designs(level: int, is_unseen: bool) -> Sequence[Design]:
    if level == 1:
        return list((unseen if is_unseen else starters).STARTERS)
    own = (unseen if is_unseen else pipelines).PIPELINES
    return list(designs_of(own, 3 if level == 2 else 5, with_special_case=level == 3))


@functools.cache
def _families(level: int, split: str, keeps_twins: bool) -> Sequence[Sequence[Design]]:
    """A request is in one split only, as past level 1 is a list of steps. Every family is in both."""
    families: dict[str, list[Design]] = {}
    for design in _designs(level, split == "unseen"):
        families.setdefault(design.name if level == 1 else design.parameters, []).append(design)

    def key(design: Design) -> str:
        return design.request if level == 1 or keeps_twins else "\n".join(design.body)

    return [
        pick_split(designs, "all" if split == "unseen" else split, key=key) for designs in families.values()
    ]


def _slots(design: Design) -> dict[str, Mapping[str, str]]:
    return {slot: options for secret in design.secrets for slot, options in secret.slots.items()}


def _code(design: Design, said: Mapping[str, str]) -> dict[str, str]:
    return {slot: options[said[slot]] for slot, options in _slots(design).items()}


def _source(design: Design, said: Mapping[str, str]) -> str:
    lines = [f"def {design.name}({design.parameters}):", *design.body]
    return Template("\n    ".join(lines)).substitute(_code(design, said))


def _results(design: Design, said: Mapping[str, str], inputs: Sequence[tuple[Any, ...]]) -> list[Any]:
    names: dict[str, Any] = {}
    exec(_source(design, said), names)  # This package's own templates, so it needs no sandbox.
    return [names[design.name](*arguments) for arguments in inputs]


def _telling_cases(design: Design, said: Mapping[str, str], rng: Random) -> list[Case] | None:
    """Tests that catch each hidden value being one off, and of which no constant passes more than half."""
    code = _code(design, said)
    inputs = [design.inputs(rng, code) for _ in range(_CANDIDATES)]
    expected = _results(design, said, inputs)
    chosen: list[int] = []
    for slot, options in _slots(design).items():
        values = list(options)
        for shift in (-1, 1):
            neighbour = values[(values.index(said[slot]) + shift) % len(values)]
            results = _results(design, {**said, slot: neighbour}, inputs)
            telling = [i for i in range(_CANDIDATES) if results[i] != expected[i]]
            if not telling:
                return None
            if not set(telling) & set(chosen):
                chosen.append(telling[0])
    repeats = Counter(repr(expected[i]) for i in chosen)
    for i in range(_CANDIDATES):
        is_new = all(inputs[i] != inputs[j] for j in chosen)
        if len(chosen) < _TESTS and is_new and repeats[repr(expected[i])] < _TESTS // 2:
            chosen.append(i)
            repeats[repr(expected[i])] += 1
    if len(chosen) != _TESTS or max(repeats.values()) > _TESTS // 2:
        return None
    return [Case(f"{design.name}({', '.join(map(repr, inputs[i]))})", expected[i]) for i in chosen]
