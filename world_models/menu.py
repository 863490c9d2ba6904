"""The legal actions of pages that the real environment never showed."""

from collections.abc import Callable, Sequence

from spicegym.env import Env, legal_actions_of
from spicegym.envs.actions import bare_action
from spicegym.errors import InputError
from spicegym.world_models.buffer import ReplayBuffer
from spicegym.world_models.transitions import Situation


class Menu:
    """Exact where the environment can read them off a page's text, and otherwise from the recordings."""

    def __init__(self, real: Env, buffer: ReplayBuffer) -> None:
        self._real, self._buffer = real, buffer
        self._actions_on: Callable[[str, str], Sequence[str]] | None = getattr(
            real.unwrapped, "actions_on", None
        )
        self._read: Callable[[str, str], str | None] | None = getattr(real.unwrapped, "read_action", None)
        self._opening: tuple[str, Sequence[str]] = ("", ())
        if self._actions_on is None and not buffer.regularities.lists_actions:
            raise InputError(
                f"{type(real.unwrapped).__name__} lists legal actions, and the experience has no such lists. "
                "Record episodes of it, or give it actions_on(prompt, page)."
            )

    def open(self, prompt: str) -> None:
        """Note what the real environment lists, just after its reset gave `prompt`."""
        self._opening = (prompt, legal_actions_of(self._real))

    def listed(self, situation: Situation) -> list[str]:
        return list(self._listed(situation)[0])

    def read(self, reply: str, situation: Situation) -> str | None:
        """The action alone, or None if it is illegal. A list that is only a guess forbids nothing."""
        if self._actions_on and self._read:
            return self._read(reply, situation.page)
        action, (listed, is_certain) = bare_action(reply), self._listed(situation)
        if action in listed:
            return action
        respelt = (legal for legal in listed if legal.casefold().split() == action.casefold().split())
        return next(respelt, None if is_certain else action)

    def _listed(self, situation: Situation) -> tuple[Sequence[str], bool]:
        if self._actions_on:
            return self._actions_on(situation.task, situation.page), True
        if not situation.history and situation.task == self._opening[0]:
            return self._opening[1], True
        (nearest,) = self._buffer.search(
            situation._replace(action=""), 1, where=lambda t: bool(t.legal_actions)
        )
        return nearest.legal_actions, nearest.situation.page == situation.page
