"""A stand-in for the speedrun's runs, so that the logic around them is tested without a clock."""

import re

from spicegym.envs.speedrun import env, mini
from spicegym.envs.speedrun.track import Run


def script(seconds, loss=2.0):
    """A script that the stand-in reads its result from."""
    return f"import numpy\nSECONDS = {seconds}\nLOSS = {loss}\n"


def replace_runs(monkeypatch):
    """Record n takes 100 - 10n seconds. Returns a list of the scripts that are run, with their timeouts."""
    started = []

    def run(track, text, *, timeout=None, seed=None):
        started.append((text, timeout))
        records = {track.record(number): number for number in mini.IDEAS}
        if number := records.get(text.removesuffix("\npass\n")):
            return Run("a record's log", 100 - 10 * number, 2.0)
        if found := re.search(r"SECONDS = (\S+)\nLOSS = (\S+)", text):
            return Run(f"log of {found[1]}", float(found[1]), float(found[2]))
        return Run("Traceback", 1, fault="The script crashed.")

    monkeypatch.setattr(mini.MiniTrack, "run", run)
    forget_timings(monkeypatch)
    return started


def forget_timings(monkeypatch):
    monkeypatch.setattr(env, "_shared_referee", env._shared_referee.__wrapped__)
