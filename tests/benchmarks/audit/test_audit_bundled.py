"""Every id passes `spicegym check` at its defaults."""

import os

import pytest
from every_id import EVERY_ID

from speedrun_double import forget_timings
from spicegym.benchmarks import check
from spicegym.envs.speedrun import mini
from spicegym.envs.speedrun.track import Run

EPISODES = int(os.environ.get("SPICEGYM_AUDIT_EPISODES", "20"))
CASES = {env_id: (env_id, arguments) for env_id, arguments in EVERY_ID.items()}
CASES["SPICE-Corpus-v0-challenger"] = ("SPICE-Corpus-v0", {"role": "challenger"})


@pytest.fixture
def records_take_fixed_times(monkeypatch):
    """No test depends on a clock. Every script but the speedrun's own records really runs."""
    run = mini.MiniTrack.run

    def run_unless_a_record(track, script, **options):
        records = {track.record(number).strip(): number for number in mini.IDEAS}
        number = records.get(script.strip())
        return Run("", 100 - 10 * number, 2.0) if number else run(track, script, **options)

    monkeypatch.setattr(mini.MiniTrack, "run", run_unless_a_record)
    forget_timings(monkeypatch)


@pytest.mark.audit
@pytest.mark.parametrize("case", CASES)
def test_the_audit_finds_nothing(case, records_take_fixed_times):
    env_id, arguments = CASES[case]
    audit = check(env_id, env_args=arguments, episodes=EPISODES)
    assert audit.passed and audit.checks["processes"].status == "passed", str(audit)
