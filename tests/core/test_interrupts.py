import asyncio
import signal

import pytest

from spicegym.concurrency import interrupting_between_tasks, run_sync


def test_a_signal_does_not_land_in_a_task():
    finished = []

    async def bystander():
        signal.raise_signal(signal.SIGINT)
        finished.append(True)

    async def forever():
        with interrupting_between_tasks():
            await asyncio.gather(bystander(), asyncio.Future())

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        run_sync(forever())
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler and finished
