"""Early experience against imitation: `python -m experiments.early_experience FOLDER`.

It plays level 2 of the shop, since imitation alone solves level 1. As in the paper, `imitation` makes as many
updates as the methods. `imitation-as-long` takes as long as the slower of them.
"""

import sys
from collections.abc import Sequence

from experiments.arms import Arms, seconds_of, steps_in
from experiments.tables import print_table


def main(arguments: Sequence[str]) -> None:
    arms = Arms.parse(arguments, __doc__, "early-experience", "Shop-v0", 400, level=2)
    *methods, brief = (arms.trained(name, method=name) for name in ("world-model", "reflection", "imitation"))
    steps = steps_in(max(map(seconds_of, methods)), brief, "imitation")
    controls = [brief, arms.trained("imitation-as-long", method="imitation", steps=steps)]
    for method in methods:
        print_table(arms.rows([run / "model" for run in (method, *controls)]))
        print()


if __name__ == "__main__":
    main(sys.argv[1:])
