"""DreamGym against GRPO with all the real steps, in level 1: `python -m experiments.dreamgym FOLDER`.

Every arm warms up on the same recording, and is charged for it. `real-third` shows whether GRPO needed all
its steps, and `imitation` goes on with the warm-up for as long as the dream took.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from experiments.arms import Arms, seconds_of, settings_of, steps_in
from experiments.commands import metrics_of
from experiments.tables import print_table
from spicegym.recipes.dreamgym import EXPERIENCE_MODEL
from spicegym.recipes.dreamgym.settings import SHOP
from spicegym.runs.folder import INITIAL_MODEL
from spicegym.training.stages import WARM_UP
from spicegym.world_models import ReplayBuffer, measure
from spicegym.world_models.experience import RetrievalExperience
from spicegym.world_models.language import LanguageExperience
from spicegym.world_models.real import record

_FIDELITY_EPISODES, _FIDELITY_NOISE = 412, 0.5
_METRICS = ("observation", "reward", "final_reward", "false_success", "overpaid", "missed_success")


def fidelity(run: Path, split: str) -> Iterator[Sequence[object]]:
    """Of an experience model that was trained."""
    buffer = ReplayBuffer.load(run)
    held_out = record(SHOP, _FIDELITY_EPISODES, env_args={"split": split}, noise=_FIDELITY_NOISE)
    models = (RetrievalExperience(buffer), LanguageExperience(run / EXPERIENCE_MODEL, buffer))
    baseline, trained = (vars(measure(model, held_out)) for model in models)
    yield "", "Retrieval only", "Trained"
    yield from ((f"`{metric}`", baseline[metric], trained[metric]) for metric in _METRICS)


def main(arguments: Sequence[str]) -> None:
    arms = Arms.parse(arguments, __doc__, "dreamgym", SHOP, None, level=1)
    dream = arms.trained("dream")
    steps = settings_of(dream)["steps"]
    runs = [
        dream,
        real := arms.trained("real", steps=0, real_training_steps=steps),
        arms.trained("real-third", steps=0, real_training_steps=max(1, steps // 3)),
        arms.trained("dream-ppo", learner="ppo"),
        arms.trained("imitation", steps=0, warmup_steps=steps_in(seconds_of(dream), dream, WARM_UP)),
    ]
    print_table(arms.rows([*(run / "model" for run in runs), dream / INITIAL_MODEL]))
    used = {run: metrics_of(run)[-1]["real_steps"] for run in runs}
    print("\nReal steps:", ", ".join(f"{run.name} {n:,} ({n / used[real]:.0%})" for run, n in used.items()))
    if (dream / EXPERIENCE_MODEL).is_dir():
        print_table(fidelity(dream, arms.split))


if __name__ == "__main__":
    main(sys.argv[1:])
