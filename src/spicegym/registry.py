"""Environment ids, ours and those of plug-ins. Registering one imports nothing."""

import re
import warnings
from importlib.metadata import EntryPoint, entry_points

import gymnasium as gym

_BUNDLED = {
    "SPICE-Corpus-v0": "spicegym.envs.spice.env:SpiceCorpusEnv",
    "Principia-Math-v0": "spicegym.envs.principia.env:PrincipiaMathEnv",
    "ToolUse-Retail-v0": "spicegym.envs.tools.retail.env:RetailEnv",
    "ToolUse-Calc-v0": "spicegym.envs.tools.calc.env:CalcEnv",
    "ToolUse-Web-v0": "spicegym.envs.tools.web.env:WebEnv",
    "SelfChallenge-v0": "spicegym.envs.tools.challenge.env:SelfChallengeEnv",
    "ColBench-Backend-v0": "spicegym.envs.colbench.backend.env:ColBenchBackendEnv",
    "ColBench-Frontend-v0": "spicegym.envs.colbench.frontend.env:ColBenchFrontendEnv",
    "Autodata-v0": "spicegym.envs.autodata.env:AutodataEnv",
    "Shop-v0": "spicegym.envs.shop.env:ShopEnv",
    "NanoGPT-Speedrun-v0": "spicegym.envs.speedrun.env:SpeedrunEnv",
    "Judge-v0": "spicegym.envs.composed.judge:JudgeEnv",
    "Aggregate-v0": "spicegym.envs.composed.aggregate:AggregateEnv",
    "DreamGym-v0": "spicegym.world_models.env:DreamGymEnv",
    "OptimalThinking-v0": "spicegym.envs.thinking.env:OptimalThinkingEnv",
    "Factuality-v0": "spicegym.envs.factuality.env:FactualityEnv",
    "Continuation-v0": "spicegym.envs.continuation.env:ContinuationEnv",
    "RAG-v0": "spicegym.envs.rag.env:RagEnv",
}
# These are for tasks that the user brings, so they can be made but are not listed.
_ADAPTERS = {
    "Chat-v0": "spicegym.envs.chat.env:ChatEnv",
    "Judged-v0": "spicegym.envs.composed.judged:Judged",
    "Mix-v0": "spicegym.envs.composed.mix:Mix",
    "ReasoningGym-v0": "spicegym.envs.reasoning.env:ReasoningGymEnv",
}

_ids: list[str] = []


def registered_ids() -> list[str]:
    """The bundled ids, then those that plug-ins added."""
    return list(_ids)


def register_all() -> None:
    for env_id, target in (_BUNDLED | _ADAPTERS).items():
        gym.register(env_id, target)
    _ids.extend(_BUNDLED)
    for plugin in entry_points(group="spicegym.envs"):
        known = set(gym.registry)
        try:
            _register_plugin(plugin)
        except Exception as error:  # One broken package must not take the others down.
            warnings.warn(f"The spicegym plug-in {plugin.name!r} was skipped: {error!r}", stacklevel=2)
        _ids.extend(env_id for env_id in gym.registry if env_id not in known)


def _register_plugin(plugin: EntryPoint) -> None:
    """`Name-v0 = "module:Class"` adds one id. Any other entry is a module or function that registers ids."""
    if plugin.name in gym.registry:
        raise ValueError("its id is taken")
    if re.search(r"-v\d+$", plugin.name):
        gym.register(plugin.name, f"{plugin.module}:{plugin.attr}")
        return
    target = plugin.load()
    if isinstance(target, type):
        gym.register(plugin.name, plugin.value)
    elif callable(target):
        target()
