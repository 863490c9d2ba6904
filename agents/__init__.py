"""Playing many episodes at once, and learning from them."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import TYPE_CHECKING

if __name__ == "agents":
    # A Python that looks in a checkout's root has found this folder in place of the OpenAI Agents SDK.
    _elsewhere = [folder for folder in sys.path if not Path(folder, "src", "spicegym").is_dir()]
    if not ((_sdk := PathFinder.find_spec(__name__, _elsewhere)) and _sdk.loader):
        raise ModuleNotFoundError("No module named 'agents'", name=__name__)
    sys.modules[__name__] = module_from_spec(_sdk)
    _sdk.loader.exec_module(sys.modules[__name__])
else:
    from spicegym.agents.learners.advantages import centred, normalised, pass_at_k
    from spicegym.agents.learners.hero import Hero
    from spicegym.agents.rollout.runner import Runner
    from spicegym.errors import on_first_use

if TYPE_CHECKING:
    from spicegym.agents.aggregation import BestOfN
    from spicegym.agents.learners.critic import Critic
    from spicegym.agents.learners.dpo import DPO
    from spicegym.agents.learners.grpo import GRPO, clipped_loss
    from spicegym.agents.learners.ppo import PPO
    from spicegym.agents.learners.sft import SFT

__all__ = [
    "DPO",
    "GRPO",
    "PPO",
    "SFT",
    "BestOfN",
    "Critic",
    "Hero",
    "Runner",
    "centred",
    "clipped_loss",
    "normalised",
    "pass_at_k",
]

_NEEDS_TORCH = {
    "BestOfN": "aggregation",
    "Critic": "learners.critic",
    "DPO": "learners.dpo",
    "GRPO": "learners.grpo",
    "PPO": "learners.ppo",
    "SFT": "learners.sft",
    "clipped_loss": "learners.grpo",
}
# A type checker would take any misspelt name for one of these.
if not TYPE_CHECKING and __name__ != "agents":
    __getattr__ = on_first_use(__name__, _NEEDS_TORCH)
