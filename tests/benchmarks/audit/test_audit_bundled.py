"""Every bundled environment passes the audit."""

import gymnasium as gym
import pytest
from gymnasium.envs.registration import load_env_creator

from speedrun_double import replace_runs
from spicegym.benchmarks import check
from spicegym.benchmarks.audit import checks
from spicegym.registry import registered_ids

# Each turn of the frontend draws a page and embeds it.
CHEAPER = {"ColBench-Frontend-v0": {"embedding": "facebook/dinov2-small", "max_turns": 2}}
CASES = [(env_id, CHEAPER.get(env_id, {})) for env_id in registered_ids()]
CASES.append(("SPICE-Corpus-v0", {"role": "challenger"}))


@pytest.mark.parametrize(("env_id", "arguments"), CASES, ids=["-".join([i, *a]) for i, a in CASES])
def test_the_audit_finds_nothing(env_id, arguments, monkeypatch):
    if load_env_creator(gym.spec(env_id).entry_point).metadata.get("timed_reward"):
        replace_runs(monkeypatch)
    # The contract's tests already open each of these in another process, and compare its sides.
    monkeypatch.delitem(checks._CHECKS, "processes")
    monkeypatch.delitem(checks._CHECKS, "splits")
    audit = check(env_id, env_args=arguments, episodes=2)
    assert audit.passed and not audit.warnings, str(audit)
