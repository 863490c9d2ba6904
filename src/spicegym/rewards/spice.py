"""The challenger's reward in SPICE (arXiv:2510.24684)."""

import math

INVALID_REWARD = -0.1
_TARGET_VARIANCE = 0.25
_SQUARED_WIDTH = 0.01


def challenger_reward(pass_rate: float, chance: float = 0.0) -> float:
    """1 when the reasoner is right half the time, falling to 0.044 at always or never.

    `chance` is what blind guessing would pass. That share is not difficulty, so it is taken out first.
    """
    skill = max(0.0, (pass_rate - chance) / (1 - chance))
    variance = skill * (1 - skill)
    return math.exp(-((variance - _TARGET_VARIANCE) ** 2) / (2 * _SQUARED_WIDTH))
