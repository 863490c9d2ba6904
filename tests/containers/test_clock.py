"""What a run is charged for, on a simulated machine."""

import itertools
from types import SimpleNamespace

import pytest

from spicegym.containers.inside import watch
from spicegym.containers.inside.processes import Task
from spicegym.containers.inside.wire import Settings


@pytest.mark.parametrize(
    ("share", "cores", "lasts"),
    [
        pytest.param(1, 1, 1, id="a core to itself"),
        pytest.param(0, 1, 1, id="asleep"),
        pytest.param(0.25, 1, 4, id="waiting for its neighbours is free"),
        pytest.param(0.01, 1, 10, id="but not for ever"),
        pytest.param(4, 1, 0.25, id="more cores than it was given"),
        pytest.param(4, 4, 1, id="the cores it was given"),
        pytest.param(1, 4, 1, id="unused cores buy no time"),
    ],
)
def test_how_long_a_run_with_a_timeout_of_one_second_lasts(monkeypatch, share, cores, lasts):
    now = 0.0
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(watch, "descendants", lambda: [Task(0, 0, share > 0, 1, share * now, 0)])
    settings = Settings(memory=1, processes=1, disk=1, output=1, cores=cores, gpu=False, folders=[])
    clock = watch.Watch(settings, SimpleNamespace(is_full=bool), 1, [])
    for tick in itertools.count():
        now = tick * watch.TICK
        if verdict := clock.check():
            break
    assert verdict == "timeout" and now == pytest.approx(lasts, abs=2 * watch.TICK)
