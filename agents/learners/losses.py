"""Losses, from the log-probabilities of a reply's tokens."""

import torch
from torch import Tensor


def clipped_loss(logprobs: Tensor, old_logprobs: Tensor, advantage: float, clip: float = 0.2) -> Tensor:
    """PPO's clipped surrogate, negated."""
    ratio = (logprobs - old_logprobs).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def importance_weights(logprobs: Tensor, sampled_logprobs: Tensor, cap: float) -> Tensor:
    """Corrects each token for having been drawn by other weights. The cap trades a bias for less variance."""
    return (logprobs - sampled_logprobs).exp().clamp_max(cap)


def kl_penalty(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """GRPO's estimate of the KL divergence from the reference, which is never negative."""
    difference = reference_logprobs - logprobs
    return difference.expm1() - difference


def preference_loss(chosen: Tensor, rejected: Tensor, beta: float) -> Tensor:
    """Bradley and Terry's loss on two values. In DPO each is a log-ratio to the reference."""
    return -torch.nn.functional.logsigmoid(beta * (chosen - rejected))


def turn_advantage(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """SWEET-RL's. With a sum in place of the mean, the critic would favour short replies."""
    return (logprobs - reference_logprobs).mean()
