"""Any environment under TRL's GRPOTrainer. It stands here, not with the other adapters, to use the runner."""

from spicegym.agents.trl.rollouts import Rollouts

__all__ = ["Rollouts"]
