"""From a name, such as an id or `file.py:Class`, to a user's code and to copies of an environment."""

import contextlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from spicegym.env import Env, has_unseen_split, task_count
from spicegym.errors import InputError, unknown_name
from spicegym.seeds import derive_seed
from spicegym.tasks.splits import as_in_format, no_unseen_split, run_format

EnvSource = str | Callable[..., Env]


class EnvFactory:
    """Makes copies of one environment, and knows which arguments it takes."""

    def __init__(self, source: EnvSource, arguments: Mapping[str, Any] | None = None) -> None:
        self.source = source
        self.run_format = run_format.get()  # Copies are made in other threads and processes.
        self.name = env_name(source)
        self._id = _registered_id(source)
        self.creator = _find_creator(self._id or source)
        self._parameters, self._takes_any = _parameters(self.creator)
        self.arguments = dict(arguments or {})
        for key in self.arguments:
            if key not in self._parameters and not self._takes_any:
                raise unknown_name(f"argument of {self.name}", key, self._parameters)
        registered = gym.spec(self._id).kwargs if self._id else {}
        for key, parameter in self._parameters.items():
            if parameter.default is parameter.empty and key not in {**registered, **self.arguments}:
                raise InputError(f"{self.name} needs the argument {key!r}. Pass it with --arg {key}=VALUE.")

    def accepts(self, argument: str) -> bool:
        return argument in self._parameters

    def given(self, **optional: Any) -> "EnvFactory":
        """A factory that also passes those of `optional` that the environment accepts."""
        if optional.get("split") == "unseen" and not self.accepts("split"):
            raise no_unseen_split(self.name)
        accepted = {key: value for key, value in optional.items() if self.accepts(key)}
        with as_in_format(self.run_format):
            return EnvFactory(self.source, {**self.arguments, **accepted})

    def count_tasks(self) -> int | None:
        with contextlib.closing(self()) as env:
            return task_count(env)

    def __call__(self) -> Env:
        with as_in_format(self.run_format):
            if self._id is None:
                env = self.creator(**self.arguments)
            else:
                env = gym.make(self._id, disable_env_checker=True, **self.arguments)
        if not isinstance(env, gym.Env):
            raise InputError(f"{self.name} gave a {type(env).__name__}, which is not a gymnasium.Env.")
        if self.arguments.get("split") == "unseen" and not has_unseen_split(env):
            env.close()  # It may have taken a name that it does not know for "train".
            raise no_unseen_split(self.name)
        # Our callers keep the order themselves, and a bare TextEnv can be awaited.
        return env.env if type(env) is gym.wrappers.OrderEnforcing else env


def env_name(source: EnvSource) -> str:
    """The string that finds `source` again, where there is one."""
    if isinstance(source, str):
        return source
    if isinstance(source, gym.Env) or not callable(source):
        raise InputError(
            "Pass an environment's id, its class or a function that makes it, not an instance: "
            "episodes run side by side, each on its own copy."
        )
    return f"{source.__module__}:{getattr(source, '__qualname__', type(source).__name__)}"


def _registered_id(source: EnvSource) -> str | None:
    if not isinstance(source, str):
        return None
    module, _, name = source.rpartition(":")
    if module:
        import_source(module)
    return name if name in gym.registry else None


def _find_creator(source: EnvSource) -> Callable[..., Env]:
    if not isinstance(source, str):
        return source
    if source in gym.registry:
        target = gym.spec(source).entry_point
        assert target is not None
        return cast(Callable[..., Env], load_env_creator(target) if isinstance(target, str) else target)
    if ":" not in source and not source.endswith(".py"):
        raise unknown_name("environment", source, filter(_is_added, gym.registry))
    return cast(Callable[..., Env], import_named(source, "class", callable))


def _is_added(env_id: str) -> bool:
    """Whether it is not one of Gymnasium's own, none of which takes text."""
    target = gym.spec(env_id).entry_point
    return not (target if isinstance(target, str) else target.__module__).startswith("gymnasium.")


def open_function(source: str | Callable[..., Any]) -> Callable[..., Any]:
    return (
        source if callable(source) else cast(Callable[..., Any], import_named(source, "function", callable))
    )


def import_named(source: str, kind: str, is_one: Callable[[object], bool]) -> Any:
    """What `file.py:name` or `module:name` names. `kind` says what that must be, and `is_one` checks it."""
    where, _, name = source.rpartition(":")
    if not where or source.lower().endswith(".py"):
        file = source if source.lower().endswith(".py") else "file.py"
        raise InputError(f"Name the {kind} too, as in {file}:{'MyEnv' if kind == 'class' else kind}.")
    module = import_source(where)
    if not is_one(found := getattr(module, name, None)):
        offered = (key for key, value in vars(module).items() if is_one(value) and key[0] != "_")
        raise unknown_name(f"{kind} in {where}", name, offered)
    return found


def import_source(name: str) -> ModuleType:
    if not name.lower().endswith(".py"):
        try:
            return importlib.import_module(name)
        except (ImportError, TypeError) as error:
            raise InputError(f"Cannot import {name!r}: {error}. For a file, use file.py:Class.") from error
    path = Path(name).expanduser().resolve()
    module_name = f"{path.stem}_{derive_seed(path):x}"
    if module_name in sys.modules:
        return sys.modules[module_name]
    spec = importlib.util.spec_from_file_location(module_name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"There is no Python file {name}.")
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # As when it runs as a script, it may import its neighbours.
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[module_name]
        raise InputError(f"{name} failed to load: {type(error).__name__}: {error}") from error
    return module


def _parameters(creator: Callable[..., Env]) -> tuple[dict[str, inspect.Parameter], bool]:
    """Named parameters, followed up the base classes that `**kwargs` reach, and whether any name will do."""
    if isinstance(creator, type):
        bases = [base for base in creator.__mro__[:-1] if "__init__" in vars(base)]
        lists = [list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:] for base in bases]
    else:
        lists = [list(inspect.signature(creator).parameters.values())]
    named: dict[str, inspect.Parameter] = {}
    for depth, parameters in enumerate(lists):
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                # A subclass may fill in what its base requires.
                named.setdefault(parameter.name, parameter.replace(default=None) if depth else parameter)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return named, False
    return named, bool(lists)
