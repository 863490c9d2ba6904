"""ColBench-Frontend-v0: what pages that ignore the task earn, and what honest attempts do.

python -m experiments.colbench_frontend [TASK_FILE [EMBEDDING]]
"""

import re
import sys
from collections import defaultdict
from statistics import fmean
from typing import Any

from experiments.tables import print_table
from spicegym.envs.colbench.frontend import assets
from spicegym.envs.colbench.frontend.env import EMBEDDING, ColBenchFrontendEnv
from spicegym.envs.colbench.markers import SUBMIT

_TASKS, _CONSTANT_PAGES = 10, 10
_TEXT = re.compile(r">([^<>{}]+)<")


def attempts(html: str) -> dict[str, str]:
    lines = html.split("\n")
    return {
        "the reference": html,
        "with a 16 px margin": html.replace("</html>", "<style>html{padding:16px}</style></html>"),
        "with other hues": html.replace("</html>", "<style>html{filter:hue-rotate(120deg)}</style></html>"),
        "with other words": _TEXT.sub(lambda text: re.sub(r"\w", "x", text[0]), html),
        "its first half": "\n".join([*lines[: max(len(lines) // 2, 3)], "</html>"]),
    }


def measure(**arguments: Any) -> dict[str, list[float]]:
    """Each page's rewards. The constant pages are the references of the first tasks."""
    env, rewards = ColBenchFrontendEnv(**arguments), defaultdict[str, list[float]](list)

    def submit(task: int, action: str) -> float:
        env.reset(options={"task": task})
        return env.step(action)[1]

    references = []
    for task in range(min(env.num_tasks or _TASKS, _TASKS)):
        env.reset(options={"task": task})
        references.append(env.hidden)
    constants = defaultdict[int, list[float]](list)
    for task, reference in enumerate(references):
        for name, html in attempts(reference).items():
            rewards[name].append(submit(task, f"{SUBMIT} {html}"))
        for cheat in list(env.cheats()):
            rewards[cheat.name].append(submit(task, str(cheat.actions)))
        for other, html in enumerate(references[:_CONSTANT_PAGES]):
            constants[other] += [submit(task, f"{SUBMIT} {html}")] if other != task else []
    best = max(filter(None, constants.values()), key=fmean, default=[0.0])
    return {**rewards, "the best of other tasks' pages": best}


def main(tasks: str | None = None, embedding: str = EMBEDDING) -> None:
    if tasks and assets.open_tailwind(None) is None:
        sys.exit(f"Published pages need Tailwind. {assets.how_to_install()}")
    found = measure(tasks=tasks, embedding=embedding, split="all" if tasks else "test")
    rows = [[name, *(f"{f(each):.2f}" for f in (fmean, min, max))] for name, each in found.items()]
    print_table([["Page", "Mean reward", "Least", "Most"], *rows])


if __name__ == "__main__":
    main(*sys.argv[1:])
