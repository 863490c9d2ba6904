"""SPICE-Corpus-v0: self-play on documents."""

from spicegym.envs.spice.env import SpiceCorpusEnv

__all__ = ["SpiceCorpusEnv"]
