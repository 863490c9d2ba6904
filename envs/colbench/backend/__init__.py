"""ColBench-Backend-v0: ask a collaborator what a Python function should do, then write it."""

from spicegym.envs.colbench.backend.env import ColBenchBackendEnv

__all__ = ["ColBenchBackendEnv"]
