"""The agent that is measured."""

import functools
import os
from collections.abc import Sequence

from spicegym import agents
from spicegym.agents.aggregation import Aggregated, BestScored, Vote
from spicegym.benchmarks.evaluation.plan import EvalSettings
from spicegym.benchmarks.evaluation.replies import Key, SavedReply
from spicegym.episode import Episode
from spicegym.llm.scorers import load_scorer
from spicegym.llm.settings import ModelSettings
from spicegym.llm.simple import Expert
from spicegym.llm.specs import ModelSource, function_or_spec, is_server, load, refuse_table
from spicegym.model import Model
from spicegym.runs.config import anchored
from spicegym.runs.held_out import read_trained_on


class Agent:
    """Its weights are loaded only when there is something left to play."""

    inherited: Sequence[SavedReply] = ()
    """Another run's replies, which need not be asked for again."""

    def __init__(self, source: ModelSource, settings: EvalSettings) -> None:
        refuse_table(source)
        self._settings = settings
        spec = os.fspath(source) if isinstance(source, os.PathLike) else source
        if isinstance(spec, str) and not is_server(spec):
            self.name: str = spec if spec == Expert.name else anchored(spec)
            self._source = function_or_spec(spec)
        else:
            self._source = load(spec, **settings.part(ModelSettings))
            self.name = self._source.name

    @functools.cached_property
    def model(self) -> Model:
        settings = self._settings.part(ModelSettings)
        critic = self._settings.critic and agents.Critic(self._settings.critic, **settings)
        model = load(self._source, **settings)
        return agents.BestOfN(model, critic, self._settings.best_of) if critic else self._aggregating(model)

    @functools.cached_property
    def trained_on(self) -> set[int]:
        """Read without loading any weights."""
        sources = (self._source, self._settings.aggregator)
        own = self._source.trained_on if isinstance(self._source, Model) else ()
        return set(own).union(*(read_trained_on(source) for source in sources if isinstance(source, str)))

    def as_config(self) -> dict[str, str]:
        return {"model": self.name}

    def amend(self, key: Key, episode: Episode) -> None:
        """Add what only the agent knows to an episode that has just ended."""

    def _aggregating(self, model: Model) -> Model:
        chosen, settings = self._settings, self._settings.part(ModelSettings)
        if chosen.aggregate == "vote":
            return Vote(model, chosen.candidates)
        if chosen.reward_model:
            return BestScored(model, chosen.candidates, load_scorer(chosen.reward_model, **settings))
        if chosen.aggregate == "aggregator":
            aggregator = load(chosen.aggregator, **settings) if chosen.aggregator else model
            return Aggregated(model, chosen.candidates, aggregator, chosen.rounds)
        return model
