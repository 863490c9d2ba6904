"""The speedrun's measurements. Run: python -m experiments.speedrun --help"""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev

from experiments import plots
from experiments.commands import exiting_on_error
from experiments.speedrun_preference import preference_table
from experiments.speedrun_results import results_table, summarise
from experiments.tables import markdown
from spicegym.disk import explaining_write_failure
from spicegym.envs.speedrun.env import SpeedrunEnv
from spicegym.envs.speedrun.mini import IDEAS, TARGET, MiniTrack
from spicegym.envs.speedrun.track import Run
from spicegym.progress import progress

_SENT: dict[str, Callable[[SpeedrunEnv], str]] = {
    "The next record": lambda env: env.hidden,
    # Unchanged, it would earn 0 by rule. This measures the reward of noise.
    "The starting script, with an idle line": lambda env: f"{env.script}\npass\n",
}


def time_ladder(seeds: int) -> dict[int, list[Run]]:
    """Each seed is a language, on which all the records run in turn."""
    track, runs = MiniTrack(), {number: list[Run]() for number in IDEAS}
    with progress("timing", seeds * len(runs)) as advance:
        for seed in range(seeds):
            for number, record_runs in runs.items():
                record_runs.append(track.run(track.record(number), seed=seed))
                advance()
    return runs


def ladder_table(runs: Mapping[int, Sequence[Run]]) -> str:
    rows = [["Record", "Adds", "Seconds (s.d.)", "Speed-up on each seed", "Worst loss", "Reached the target"]]
    for number, own in runs.items():
        seconds = [run.seconds for run in own]
        pairs = zip(runs.get(number - 1, ()), own, strict=False)
        ratios = ", ".join(f"{before.seconds / after.seconds:.2f}" for before, after in pairs)
        worst = max(run.loss or float("inf") for run in own)
        reached = f"{sum(run.reaches(TARGET) for run in own)} of {len(own)}"
        timing = f"{fmean(seconds):.2f} ({stdev(seconds):.2f})"
        rows.append([str(number), IDEAS[number], timing, ratios, f"{worst:.3f}", reached])
    return markdown(rows)


def rewards_table(runs: int) -> str:
    """An episode's reward when one script is sent at every turn."""
    env = SpeedrunEnv(split="all")
    played = {name: [list[list[float]]() for _ in env.tasks] for name in _SENT}
    with progress("playing", len(played) * runs * len(env.tasks)) as advance:
        for task in list(range(len(env.tasks))) * runs:
            for name, script_of in _SENT.items():
                env.reset(options={"task": task})
                script, rewards, ended = script_of(env), list[float](), False
                while not ended:
                    _, reward, terminated, truncated, _ = env.step(script)
                    rewards.append(reward)
                    ended = terminated or truncated
                played[name][task].append(rewards)
                advance(f"{name}, task {task}: {sum(rewards):.2f}")
    rows = [["Sent at every turn", "Mean FSR", "After one turn", "By task"]]
    for name, by_task in played.items():
        totals = [[sum(rewards) for rewards in episodes] for episodes in by_task]
        first = fmean(rewards[0] for episodes in by_task for rewards in episodes)
        means = ", ".join(f"{fmean(task):.2f}" for task in totals)
        rows.append([name, str(summarise(totals).mean), f"{first:.2f}", means])
    return markdown(rows)


def _ladder(seeds: int, plot: Path) -> str:
    runs = time_ladder(seeds)
    print(ladder_table(runs))
    seconds = {f"{number}. {IDEAS[number]}": [run.seconds for run in own] for number, own in runs.items()}
    with explaining_write_failure(plot):
        plot.write_text(plots.ladder(seconds), encoding="utf-8")
    return f"\nThe plot is in {plot}."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m experiments.speedrun")
    commands = parser.add_subparsers(required=True)
    ladder = commands.add_parser("ladder", help="time every record, and plot them")
    ladder.add_argument("--seeds", type=int, default=3, choices=range(2, 101), metavar="N")
    ladder.add_argument("--plot", type=Path, default=Path("speedrun.svg"))
    ladder.set_defaults(measure=_ladder)
    rewards = commands.add_parser("rewards", help="score the expert, and the starting script sent back")
    rewards.add_argument("--runs", type=int, default=1, choices=range(1, 101), metavar="N")
    rewards.set_defaults(measure=rewards_table)
    preference = commands.add_parser("preference", help="compare ways to choose from a pool of edits")
    preference.add_argument("out", type=Path, help="a folder; the same command goes on where it stopped")
    preference.add_argument("--model", required=True)
    preference.add_argument("--max-new-tokens", type=int, default=512)
    preference.add_argument("--split", default="all", help="the judge is frozen, so every task is held out")
    preference.set_defaults(measure=preference_table)
    results = commands.add_parser("results", help="mean and interquartile-mean FSR of searches")
    results.add_argument("folders", type=Path, nargs="+")
    results.set_defaults(measure=results_table)
    return parser


def main(arguments: Sequence[str]) -> None:
    options = vars(_parser().parse_args(arguments))
    with exiting_on_error():
        print(options.pop("measure")(**options))


if __name__ == "__main__":
    main(sys.argv[1:])
