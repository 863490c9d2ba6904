"""SelfChallenge-v0: writing a task that can be verified, for any tool environment."""

from spicegym.envs.tools.challenge.env import SelfChallengeEnv

__all__ = ["SelfChallengeEnv"]
