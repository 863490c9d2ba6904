"""How a data run's time and memory grow with its records, on a script that replies at once.

python -m experiments.data_scale [RECIPE...] [--records 10000 100000]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from experiments.commands import SPICEGYM
from experiments.data_simulation import write_input
from experiments.measuring import in_new_process, peak_bytes
from experiments.tables import print_table
from spicegym.agents.curation.pipeline import FUNNEL

MEMORY_TARGET_MB = 1000
MOST_SLOWING = 1.3
"""How much longer a record may take in the largest run than in the smallest."""
_SIMULATED = "experiments.data_simulation"
_SETTINGS = {
    "cot-self-instruct": ["samples=2"],
    "rewire": [f"quality={_SIMULATED}:brevity", f"entailment={_SIMULATED}:follows"],
    "principia": ["samples=2", "types=inequality"],
    "autodata": ["attempts=1", f"examiner={_SIMULATED}:instant"],
}


def measure(recipe: str, records: int) -> tuple[float, float, int]:
    """Processor seconds, peak megabytes and kept records of the whole command. Call it in a new process."""
    with tempfile.TemporaryDirectory() as scratch:
        source, out = write_input(Path(scratch, "input.jsonl"), records), Path(scratch, "run")
        command = [*SPICEGYM, "data", recipe, f"--input={source}", f"--out={out}"]
        command += [f"--model={_SIMULATED}:instant"]
        command += [f"--set={pair}" for pair in _SETTINGS.get(recipe, ())]
        variables = os.environ | {"SPICEGYM_CACHE": scratch}
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=variables)
        kept = json.loads((out / FUNNEL).read_text())["kept"]
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime, peak_bytes(of_children=True) / 1e6, kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=["cot-self-instruct"])
    parser.add_argument("--records", nargs="+", type=int, default=[10_000, 100_000])
    options, passed = parser.parse_args(), True
    rows = [["Recipe", "Records", "Kept", "Processor time", "A record", "Peak memory"]]
    for recipe in options.recipes:
        each = []
        for records in sorted(options.records):
            seconds, megabytes, kept = in_new_process(measure, recipe, records)
            each.append(1000 * seconds / records)
            costs = f"{seconds:.1f} s", f"{each[-1]:.2f} ms", f"{megabytes:.0f} MB"
            rows.append([f"`{recipe}`", f"{records:,}", f"{kept:,}", *costs])
            passed &= megabytes < MEMORY_TARGET_MB and each[-1] <= MOST_SLOWING * each[0]
    print_table(rows)
    sys.exit(0 if passed else "A run missed the target for time or memory.")


if __name__ == "__main__":
    main()
