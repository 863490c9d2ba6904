"""Several environments as one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from spicegym.arguments import check_number
from spicegym.env import Outcome
from spicegym.envs.composed.inner import Inner, Relay
from spicegym.errors import InputError, unknown_name
from spicegym.seeds import derive_seed

_KEYS = ("env", "env_args", "weight")


class Mix(Relay):
    """Play several environments as one, with each task drawn from one of them by weight.

    Args:
        envs: A list of ids, a table of ids and weights, or of names and their `env`, `env_args` and `weight`.
    """

    def __init__(
        self, envs: Mapping[str, Any] | Sequence[str] | str, *, split: str | None = None, **base: Any
    ) -> None:
        members = {name: _member(name, entry) for name, entry in _entries(envs).items()}
        self._names, self._weights = list(members), [member["weight"] for member in members.values()]
        inners = [Inner(member["env"], member["env_args"], split) for member in members.values()]
        super().__init__(inners, split=split, **base)

    def begin(self, task: int) -> str:
        rng = Random(derive_seed("mix", task))
        (index,) = rng.choices(range(len(self._names)), self._weights)
        inner, self._name = self._inners[index], self._names[index]
        number = rng.randrange(inner.num_tasks or 2**31)
        prompt = self._enter(inner, *inner.place(number, self._seed()))
        self.task_source = f"{self._name}: {self.task_source or number}"  # A task may be drawn twice.
        return prompt

    def respond(self, action: str) -> Outcome:
        outcome = self._pass_on(action)
        return replace(outcome, info={**outcome.info, "environment": self._name})


def _entries(envs: object) -> Mapping[str, Any]:
    if isinstance(envs, str):
        envs = [name.strip() for name in envs.split(",") if name.strip()]
    if isinstance(envs, Sequence) and all(isinstance(name, str) for name in envs):
        envs = {name: envs.count(name) for name in envs}
    if not isinstance(envs, Mapping) or not envs:
        raise InputError("envs must name environments, as in {Principia-Math-v0=2, Shop-v0=1}.")
    return {str(name): entry for name, entry in envs.items()}


def _member(name: str, entry: object) -> dict[str, Any]:
    table = dict(entry) if isinstance(entry, Mapping) else {"weight": entry}
    for key in table:
        if key not in _KEYS:
            raise unknown_name(f"key of {name} in the mix", key, _KEYS)
    weight = check_number(f"The weight of {name}", table.get("weight", 1), zero=False)
    return {"env": name, "env_args": None, **table, "weight": weight}
