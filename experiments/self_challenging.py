"""Self-Challenging against its controls, in level 1 of Calc: `python -m experiments.self_challenging FOLDER`.

`no-exploring` writes its tasks without trying the tools, as the paper's baseline PAE does, but keeps the
filter and the verifiers. `warm-up-as-long` imitates the rule for as long as the method took.
"""

import json
import sys
from collections.abc import Sequence

from experiments.arms import Arms, seconds_of, steps_in
from experiments.tables import print_table
from spicegym.recipes.self_challenging import PROPOSALS, REPORT
from spicegym.runs.folder import INITIAL_MODEL
from spicegym.training.stages import WARM_UP


def main(arguments: Sequence[str]) -> None:
    arms = Arms.parse(arguments, __doc__, "self-challenging", "ToolUse-Calc-v0", 400, level=1, max_turns=1)
    writers = [method := arms.trained("self-challenging"), arms.trained("no-exploring", explore_turns=0)]
    # Writing tasks is no stage, and has no metrics. It lies between these two files.
    writing = (method / PROPOSALS).stat().st_mtime - (method / INITIAL_MODEL).stat().st_mtime
    steps = steps_in(seconds_of(method) + max(writing, 0), method, WARM_UP)
    longer = arms.trained("warm-up-as-long", warmup_steps=steps, proposals=0, steps=0)
    print_table(arms.rows([*(run / "model" for run in (*writers, longer)), method / INITIAL_MODEL]))
    for run in writers:
        report = json.loads((run / REPORT).read_text())
        print(f"\n{run.name} kept {report['kept_from_model']} of its {report['proposed']} tasks.")


if __name__ == "__main__":
    main(sys.argv[1:])
