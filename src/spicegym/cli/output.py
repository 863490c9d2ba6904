"""What the commands print."""

import json
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from spicegym.intervals import Bounds, Estimate

if TYPE_CHECKING:
    from spicegym.benchmarks import Comparison, Evaluation
    from spicegym.benchmarks.evaluation.comparison import Difference
    from spicegym.recipes import Run

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FEWEST_TO_TEST = 6
_USUAL_KS = (2, 3, 4, 5, 8, 10, 16, 32, 64, 100)


def show(text: str) -> None:
    """Print text from a model or a file, which must not be able to command the terminal."""
    print(_CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text), flush=True)


def success(result: "Evaluation") -> str:
    return _figure(result.success_rate, result.success_ci95, ".1%")


def show_evaluation(result: "Evaluation", as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    if result.environments:
        _show_parts(result)
        for env, part in result.environments.items():
            if part.figures:
                show(f"\n{env}")
                _show_table(_figure_rows(part))
            _show_slices(part, f"{env}, ")
        show("\nAll together. In a suite each family or set weighs the same, and in a mix each episode")
    rows = [("success", success(result)), ("mean reward", _figure(result.mean_reward, result.ci95, ".3f"))]
    rows += _figure_rows(result)
    ks = [k for k in result.pass_at_k if k > 1 and (k in _USUAL_KS or k == len(result.pass_at_k))]
    if ks:
        rows.append((f"avg@{ks[-1]}", _figure(result.pass_at_k[1].mean, result.pass_at_k[1].ci95, ".1%")))
    for sign, rates in (("@", result.pass_at_k), ("^", result.pass_hat_k)):
        rows += [(f"pass{sign}{k}", _figure(rates[k].mean, rates[k].ci95, ".1%")) for k in ks]
    costs = {
        "turns": result.turns,
        "prompt tokens": result.prompt_tokens,
        "sampled tokens": result.sampled_tokens,
    }
    rows += [(name, _figure(cost.mean, cost.ci95, ".1f")) for name, cost in costs.items() if cost]
    if result.total_tokens is not None:
        rows.append(("tokens used", f"{result.total_tokens:6,}"))
    shown = {*costs, *result.figures, *(() if result.unanswered is None else ["answered"])}
    rows += [(name, f"{mean:6.3f}") for name, mean in result.parts.items() if name not in shown]
    endings = f"{result.finished} finished, {result.cut_off} cut off, {result.out_of_turns} out of turns"
    rows.append(("episodes", f"{result.episodes:6}  ({result.scored} scored, {result.errors} errors)"))
    rows.append(("scored", f"{result.scored:6}  ({endings})"))
    if result.cut_off or result.unanswered is not None:
        rows.append(("cut off", f"{result.cut_off / result.scored:6.1%}"))
    if result.unanswered is not None:
        rows.append(("no answer", f"{result.unanswered / result.scored:6.1%}"))
    if result.clusters and result.clusters != result.tasks:
        rows.append(
            ("sources", f"{result.clusters:6}  (the intervals count these, not the {result.tasks} tasks)")
        )
    if result.errors and not result.environments:
        least = result.success_rate * result.scored / result.episodes
        most = least + result.errors / result.episodes
        rows.append(("", f"Had the errors been scored, success would be {least:.1%} to {most:.1%}."))
    _show_table(rows)
    _show_slices(result)


def show_comparison(result: "Comparison", as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    rows = [("", "first", "second", "difference (95% interval)", "p")]
    rows += [
        _difference_row(f"{env} reward", part.reward, ".3f") for env, part in result.environments.items()
    ]
    rows += [
        _difference_row("mean reward", result.reward, ".3f"),
        _difference_row("success", result.success, ".1%"),
    ]
    _show_table(rows)
    show(f"\nOf {result.tasks} tasks, the second earned more on {result.better} and less on {result.worse}.")
    if result.clusters != result.tasks:
        show(f"They come from {result.clusters} sources, which are what the test and the intervals count.")
    if result.left_out:
        show(f"{result.left_out} episodes were left out, as errors or for lack of a counterpart.")
    if result.reward.p_value < 0.05:
        show(
            f"The {'second' if result.reward.difference > 0 else 'first'} run's reward is higher (p < 0.05)."
        )
    elif result.clusters < _FEWEST_TO_TEST:
        show(f"No difference can reach p < 0.05 on under {_FEWEST_TO_TEST} independent tasks or sources.")
    else:
        show("Chance could explain the difference in reward.")


def show_run(run: "Run") -> None:
    width = max(map(len, run.evaluations), default=0)
    for title, results in (("Held-out success", run.evaluations), ("On unseen kinds of task", run.unseen)):
        if results:
            show(title)
        for label, result in results.items():
            errors = f", {result.errors} errors" if result.errors else ""
            show(f"  {label:{width}} {success(result)}  {result.scored} episodes{errors}")
    if run.suite:
        parts = {**run.suite.environments, "all together": run.suite}
        rows = [_difference_row(name, part.success, ".1%") for name, part in parts.items()]
        _show_table([("Suite", "before", "after", "difference (95% interval)", "p"), *rows])
    for name, figure in run.figures.items():
        is_count = figure.ci95 == (figure.mean, figure.mean)
        show(f"{name[0].upper()}{name[1:]}: {f'{figure.mean:,.12g}' if is_count else figure.written('.3f')}")
    if run.samples:
        show("Questions and tasks that the model wrote")
    for sample in run.samples:
        show(f"  {sample}")
    show(f"The model is in {run.model}")
    if run.report:
        show(f"Open {run.report} for its learning curves and transcripts")


def _figure(mean: float, bounds: Bounds, style: str) -> str:
    if math.isinf(bounds[1]):
        return f"{mean:6{style}}  (one task gives no interval)"
    return f"{mean:6{style}}  (95% interval {bounds[0]:{style}} to {bounds[1]:{style}})"


def _figure_rows(result: "Evaluation") -> list[tuple[str, str]]:
    return [(name, _figure(figure.mean, figure.ci95, ".3f")) for name, figure in result.figures.items()]


def _show_parts(result: "Evaluation") -> None:
    rows = [_suite_row(env, part) for env, part in result.environments.items()]
    heads = [head for head in rows[0] if any(row[head] for row in rows)]
    _show_table([heads, *([row[head] for head in heads] for row in rows)])


def _suite_row(env: str, result: "Evaluation") -> dict[str, str]:
    """By heading. A figure that says nothing here is empty."""
    tries = len(result.pass_at_k)
    return {
        "": env,
        "success": result.success.written(".1%") + (f" avg@{tries}" if tries > 1 else ""),
        "pass@k": f"{result.pass_at_k[tries].written('.1%')} pass@{tries}" if tries > 1 else "",
        "mean reward": result.reward.written(".2f"),
        "turns": f"{result.turns.mean:.1f}" if result.turns else "",
        "tokens": f"{result.sampled_tokens.mean:.0f}" if result.sampled_tokens else "",
        "episodes": str(result.episodes),
        "errors": str(result.errors),
        "cut off": f"{result.cut_off / result.scored:.0%}",
        "no answer": "" if result.unanswered is None else f"{result.unanswered / result.scored:.0%}",
    }


def _show_slices(result: "Evaluation", where: str = "") -> None:
    for column, slices in result.by.items():
        show("")
        rows = [
            (" ".join(value.split()), own.success.written(".1%"), str(own.episodes))
            for value, own in slices.items()
        ]
        _show_table([(f"{where}by {column}", "success", "episodes"), *rows])


def _difference_row(name: str, change: "Difference", style: str) -> tuple[str, str, str, str, str]:
    difference = Estimate(change.difference, change.ci95).written(f"+{style}")
    return name, f"{change.first:{style}}", f"{change.second:{style}}", difference, f"{change.p_value:.2g}"


def _show_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
