"""The search loop. Each node is one step of a fresh episode, so the environment does all the scoring."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np

from spicegym.agents.search.preference import Candidate, accuracy, changes, knockout, known_pairs
from spicegym.agents.search.tree import Node, SearchSettings, Tree
from spicegym.concurrency import gather, run_sync
from spicegym.envs.speedrun.edits import HOW_TO_REPLY, ReplyError, fenced, read_script
from spicegym.envs.speedrun.env import SpeedrunEnv
from spicegym.errors import ContextOverflowError, InfrastructureError, InputError
from spicegym.factory import EnvFactory
from spicegym.llm.settings import ModelSettings
from spicegym.llm.specs import ModelSource, load
from spicegym.model import Model, Request, in_turns
from spicegym.progress import progress
from spicegym.retries import retrying
from spicegym.runs.fingerprints import changed
from spicegym.runs.launch import LOGISTICS, Launch, keeping_format
from spicegym.seeds import derive_seed

T = TypeVar("T")
ENV, TREE = "NanoGPT-Speedrun-v0", "tree.json"
_IMPROVE = "This script works. Make it reach the target sooner."
_DEBUG = "This script failed. Find the cause and mend it."
_NODES_IN_HISTORY, _CHARACTERS_OF_CHANGE = 8, 400
_log = logging.getLogger("spicegym")


@keeping_format
def search(
    model: ModelSource,
    *,
    out: str | os.PathLike[str],
    env_args: Mapping[str, Any] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Tree:
    """Search for a faster script for one task, saving the tree in `out` after each node.

    To resume, repeat the call with `resume=True`. `budget` may change.
    """
    parsed = SearchSettings.parse(settings)
    factory = EnvFactory(ENV, {"split": "all", **(env_args or {})})
    if factory.arguments["split"] != "all":
        raise InputError("A search's task is counted over all the tasks. Leave split out.")
    env = factory().unwrapped
    assert isinstance(env, SpeedrunEnv)
    env.reset(options={"task": parsed.task})
    launch = Launch(out, resume, writes=[TREE])
    player = load(model, **parsed.part(ModelSettings))
    config = {"env": ENV, "model": player.name, "env_args": factory.arguments, "settings": parsed.stored()}
    launch.refuse_changes(config, SearchSettings, free=(*LOGISTICS, "budget", "require_premises"))
    saved = launch.folder.path / TREE
    with (
        launch.claimed(config, {"model": model, **factory.arguments}) as folder,
        launch.freed_on(BaseException, unless=saved.exists),
    ):
        tree = Tree.load(saved) if saved.exists() else Tree([Node(env.script)])
        if tree.nodes[0].script != env.script:
            raise changed("The task's script", folder.path)
        if parsed.budget < tree.spent:
            raise InputError(f"This search has spent {tree.spent:g} runs, so its budget cannot be lower.")
        searcher = _Searcher(env, player, parsed, tree)
        with progress("searching", int(parsed.budget), len(tree.nodes) - 1) as advance:
            while tree.spent + 1 <= parsed.budget:
                searcher.grow()
                folder.write_config(config)  # A resumed search may have been given a larger budget.
                folder.write_json(TREE, asdict(tree))
                advance(f"best FSR {tree.fsr:.2f}")
    return tree


class _Searcher:
    def __init__(self, env: SpeedrunEnv, model: Model, settings: SearchSettings, tree: Tree) -> None:
        self._env, self._model, self._settings, self._tree = env, model, settings, tree

    def grow(self) -> None:
        """Add one node. Its randomness depends on its number alone, so a resumed search draws the same."""
        tree, settings = self._tree, self._settings
        random = np.random.default_rng(derive_seed(settings.seed, len(tree.nodes)))
        if not tree.planned:
            tree.plan(settings.shape(), random, self._env.is_published)
        count = 1 if settings.preference == "none" else settings.candidates
        try:
            replies = self._ask([self._prompt(tree.nodes[tree.planned[0]])], count, random)
        except ContextOverflowError:
            # A script that the model cannot read again is a dead end.
            tree.planned[0] = 0
            replies = self._ask([self._prompt(tree.nodes[0])], count, random)
        parent = tree.nodes[tree.planned[0]]
        reply, pilots, coin_flips = self._choose(parent, replies, random)
        feedback, info = self._retrying(lambda: self._submit(parent, reply))
        works, cost = info["reached_target"], 1 + pilots * settings.pilot_share
        script, index = self._env.script, tree.planned.pop(0)
        fsr, strict_fsr = info["run_fsr"], info.get("strict") if self._env.is_published else None
        tree.nodes.append(Node(script, index, reply, feedback, works, fsr, cost, coin_flips, strict_fsr))

    def _prompt(self, parent: Node) -> str:
        outcome = f"{parent.feedback}\n\n{_IMPROVE if parent.works else _DEBUG}".strip()
        return "\n\n".join([self._env.briefing, fenced(parent.script), outcome, HOW_TO_REPLY])

    def _choose(self, parent: Node, replies: list[str], random: np.random.Generator) -> tuple[str, int, int]:
        """The reply to run, and how many pilots and coin flips it took."""
        reply_of = {}
        for reply in replies:
            with contextlib.suppress(ReplyError):
                reply_of[read_script(reply, parent.script)] = reply
        if len(replies) > 1 and len(self._tree.nodes) == 1:
            self._check_premises(len(reply_of))
        # As in the paper, no pilot is spent on a repair. The replies are in no order, so the first is random.
        if len(reply_of) < 2 or (self._settings.preference == "pilots" and not parent.works):
            return next(iter(reply_of.values()), replies[0]), 0, 0
        candidates, judge = self._with_pilots(list(reply_of)), functools.partial(self._judge, random)
        choice = knockout(judge, parent.script, candidates, random, self._history())
        pilots = sum(candidate.pilot is not None for candidate in candidates)
        return reply_of[candidates[choice.winner].script], pilots, choice.coin_flips

    def _judge(self, random: np.random.Generator, *turns: str) -> str:
        try:
            return self._ask(turns, 1, random)[0]
        except ContextOverflowError:
            return ""  # A coin flip.

    def _check_premises(self, distinct: int) -> None:
        """A preference needs scripts that differ, and a judge above chance. No run has been spent yet."""
        settings, script = self._settings, self._tree.nodes[0].script
        judge = functools.partial(self._judge, np.random.default_rng(derive_seed(settings.seed, "premise")))
        right = accuracy(judge, script, known_pairs(script))
        scripts = f"{distinct} of {settings.candidates} candidates are distinct scripts"
        judged = f"the judge prefers a change that runs to one that crashes in {right.written('.0%')}"
        _log.info(f"premise: {scripts}, and {judged}")
        if settings.require_premises and (distinct < 2 or right.ci95[0] <= 0.5):
            raise InputError(
                f"A preference needs a choice, and a judge above chance. Here {scripts}, and {judged}. Raise "
                "max_new_tokens, or use a larger model. To search anyway, set require_premises=false."
            )

    def _with_pilots(self, scripts: list[str]) -> list[Candidate]:
        """Those that the budget can pilot and still run the winner. If that is under two, all, unpiloted."""
        share = self._settings.pilot_share
        affordable = int(round((self._settings.budget - self._tree.spent - 1) / share, 9))
        if self._settings.preference != "pilots" or affordable < 2:
            return [Candidate(script) for script in scripts]
        return [self._piloted(script) for script in scripts[:affordable]]

    def _piloted(self, script: str) -> Candidate:
        return Candidate(script, self._retrying(lambda: self._env.pilot(script, self._settings.pilot_share)))

    def _submit(self, parent: Node, reply: str) -> tuple[str, dict[str, Any]]:
        self._env.reset(options={"task": self._settings.task})
        self._env.script = parent.script
        feedback, *_, info = self._env.step(reply)
        return feedback, info

    def _history(self) -> str:
        nodes = self._tree.nodes
        return "\n".join(
            f"{changes(nodes[node.parent or 0].script, node.script)[:_CHARACTERS_OF_CHANGE]}\n"
            f"Outcome: {f'FSR {node.fsr:.2f}' if node.works else 'failed'}"
            for node in nodes[1:][-_NODES_IN_HISTORY:]
        )

    def _ask(self, turns: Sequence[str], count: int, random: np.random.Generator) -> list[str]:
        messages, sampling = in_turns(*turns), self._settings.sampling()
        requests = [
            Request(messages, sampling, seed, expert=self._env.expert_action)
            for seed in random.integers(2**31, size=count).tolist()
        ]
        replies = self._retrying(lambda: run_sync(gather(map(self._model.reply, requests))))
        return [reply.with_thinking for reply in replies]

    def _retrying(self, attempt: Callable[[], T]) -> T:
        """A failure of ours never becomes a node. If it lasts, the search stops, and can be resumed."""
        for each in retrying((InfrastructureError,), attempts=self._settings.retries + 1):
            with each:
                result = attempt()
        return result
