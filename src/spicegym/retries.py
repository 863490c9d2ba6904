"""Trying again after a failure, by stamina."""

import functools
from collections.abc import Callable
from typing import Any

import stamina
from stamina.instrumentation import RetryDetails, RetryHook, get_on_retry_hooks, set_on_retry_hooks

from spicegym.errors import SpicegymError


def retrying(
    on: tuple[type[SpicegymError], ...] | Callable[[BaseException], float | bool],
    *,
    attempts: int | None = None,
    first_pause: float = 0.0,
    longest_pause: float = 0.0,
) -> Any:
    """stamina's attempts, for errors of ours. As a block, unlike a function, they record no arguments."""
    _keep_our_retries_unlogged()
    return stamina.retry_context(
        on, attempts, timeout=None, wait_initial=first_pause, wait_max=longest_pause, wait_jitter=0
    )


@functools.cache
def _keep_our_retries_unlogged() -> None:
    """stamina warns of every retry. Its hooks are the whole process's, so a user's own retries keep them."""

    def for_others(hook: RetryHook, details: RetryDetails) -> Any:
        return None if isinstance(details.caused_by, SpicegymError) else hook(details)

    set_on_retry_hooks([functools.partial(for_others, hook) for hook in get_on_retry_hooks()])
