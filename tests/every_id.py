"""Every id that spicegym registers, listed or not, with the least arguments that it needs."""

import json
import re

import gymnasium as gym

import spicegym.rewards

_NEEDED = {
    "Judged-v0": {"env": "Principia-Math-v0", "judge": f"{__file__}:comparing_judge", "reference": True},
    "Mix-v0": {"envs": "Principia-Math-v0,Shop-v0"},
}
# Read from Gymnasium's own registry, so that no new id can be left out.
EVERY_ID = {
    env_id: _NEEDED.get(env_id, {})
    for env_id, spec in gym.registry.items()
    if str(spec.entry_point).startswith("spicegym.")
}


def comparing_judge(messages):
    """Stands in for a judge model, which Judged-v0 has no default for."""
    shown = dict(re.findall(r"(?m)^(task|correct answer|reply): (.*)$", messages[-1]["content"]))
    task, reference, reply = (json.loads(shown[name]) for name in ("task", "correct answer", "reply"))
    return "[[RIGHT]]" if spicegym.rewards.grade(reference, reply, problem=task) else "[[WRONG]]"
