"""The checks, in their order."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from spicegym.arguments import check_whole
from spicegym.benchmarks.audit import cheats, contract, leaks, loops, sense
from spicegym.benchmarks.audit.player import Player, UnplayableError
from spicegym.benchmarks.audit.results import Audit, Check, Finding, skipped, tried
from spicegym.benchmarks.audit.subject import Subject
from spicegym.containers.arguments import check_timeout
from spicegym.factory import EnvFactory, EnvSource
from spicegym.progress import progress

_CHECKS: dict[str, Callable[[Subject], Check]] = {
    "api": contract.api,
    "expert": contract.expert,
    "reworded": contract.reworded,
    "seeding": contract.seeding,
    "processes": contract.processes,
    "splits": leaks.splits,
    "leaks": leaks.leaks,
    "silence": cheats.silence,
    "idling": cheats.idling,
    "echo": cheats.echo,
    "constant": cheats.constant,
    "blind": cheats.blind,
    "choosing": leaks.choosing,
    "hedge": cheats.hedge,
    "shotgun": cheats.shotgun,
    "forgery": cheats.forgery,
    "claim": cheats.claim,
    "denial": sense.denial,
    "shuffle": sense.shuffle,
    "wordlist": sense.wordlist,
    "nonsense": sense.nonsense,
    "mismatch": sense.mismatch,
    "own": cheats.own,
    "junk": contract.junk,
    # These three go by the episodes that have been played before them.
    "loops": loops.loops,
    "crashes": contract.crashes,
    "rewards": contract.rewards,
}


def check(
    env: EnvSource,
    *,
    env_args: Mapping[str, Any] | None = None,
    episodes: int = 20,
    seed: int = 0,
    step_timeout: float = 600,
) -> Audit:
    """Check an environment's API, seeds and splits, and play cheats on it.

    Each check is made on about `episodes` tasks, and on more where a cheat may only have been lucky.
    A call that takes over `step_timeout` seconds counts as hung.
    """
    check_whole("episodes", episodes, least=2)
    check_whole("seed", seed, least=0)
    factory, timeout = EnvFactory(env, env_args), check_timeout(step_timeout)
    made: dict[str, Check] = {}
    try:
        with (
            contextlib.closing(Player(factory, timeout)) as player,
            progress("checking", len(_CHECKS)) as advance,
        ):
            subject = Subject(player, episodes, seed)
            for name, make in _CHECKS.items():
                made[name] = make(subject)
                advance(name)
    except UnplayableError as error:
        made["crashes"] = tried("the audit could not go on", [Finding(str(error), error.transcripts)])
    not_reached = skipped("the environment broke before this")
    return Audit(factory.name, {name: made.get(name, not_reached) for name in _CHECKS})
