"""Early experience against imitation: `python -m experiments.early_experience FOLDER`.

It plays level 2 of the shop, since imitation alone solves level 1. As in the paper, `imitation` makes as many
updates as the method. If that is quicker, `imitation-as-long` takes as long. To try the paper's other method,
add `--set method=reflection`.
"""

import sys
from collections.abc import Sequence

from experiments.arms import Arms, seconds_of, settings_of, steps_in
from experiments.tables import print_table


def main(arguments: Sequence[str]) -> None:
    arms = Arms.parse(arguments, __doc__, "early-experience", "Shop-v0", 400, level=2)
    name = arms.settings.get("method", "world-model")
    method, brief = arms.trained(name), arms.trained("imitation", method="imitation")
    runs = [method, brief]
    if (steps := steps_in(seconds_of(method), brief, "imitation")) > settings_of(brief)["steps"]:
        runs.append(arms.trained(f"imitation-as-long-as-{name}", method="imitation", steps=steps))
    print_table(arms.rows([run / "model" for run in runs]))


if __name__ == "__main__":
    main(sys.argv[1:])
