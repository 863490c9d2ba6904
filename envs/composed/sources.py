"""The environment behind recorded episodes."""

from spicegym.envs.composed.attempts import Episodes, Problem, recorded_env
from spicegym.envs.composed.inner import Arguments, Inner
from spicegym.errors import InputError
from spicegym.factory import EnvSource
from spicegym.tasks.splits import as_in_format


def inner_of(episodes: Episodes, env: EnvSource | None, env_args: Arguments) -> Inner:
    """`env` if it is given, and otherwise the one that the run names."""
    if env is not None:
        return Inner(env, env_args)
    if (recorded := recorded_env(episodes)) is None:
        raise InputError("Name the environment that these episodes were played on, with env= and env_args=.")
    with as_in_format(recorded.run_format):
        return Inner(recorded.source, recorded.arguments | dict(env_args or {}))


def check_reopened(inner: Inner, problem: Problem, prompt: str) -> None:
    if prompt != problem.prompt:
        raise InputError(
            f"{inner.name} now asks {prompt[:60]!r} where the episodes have {problem.prompt[:60]!r}. "
            "Pass the env and env_args that they were played with, split included."
        )
