"""Playing many episodes at once, and learning from them."""

from typing import TYPE_CHECKING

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
if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.
    __getattr__ = on_first_use(__name__, _NEEDS_TORCH)
