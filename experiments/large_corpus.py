"""Peak memory and time to open a large JSON Lines corpus, first with no index and then with one.

python -m experiments.large_corpus [--megabytes 1000] [--row-words 300] [--titles]
"""

import argparse
import json
import os
import random
import sys
import tempfile
from pathlib import Path

import gymnasium as gym

from experiments.measuring import in_new_process, peak_bytes, timed

MEMORY_TARGET_MB = 300
REOPEN_TARGET_SECONDS = 1.0

_WORDS = "river harbour trade council built measured northern early the of and in was with by from".split()  # noqa: SIM905
_SENTENCE_WORDS = 15


def write_corpus(path: Path, megabytes: int, row_words: int, titles: bool) -> int:
    """Write rows of made-up prose, no two alike, in paragraphs of 4 to 14 sentences. Returns their number."""
    rng = random.Random(0)
    pool = [
        f"In {rng.randrange(1500, 2000)} the {' '.join(rng.choices(_WORDS, k=_SENTENCE_WORDS - 3))}."
        for _ in range(5000)
    ]
    rows = written = 0
    with path.open("w", encoding="utf-8") as file:
        while written < megabytes * 1_000_000:
            left, paragraphs = max(1, row_words // _SENTENCE_WORDS), []
            while left > 0:
                count = rng.randint(4, 14)
                paragraphs.append(" ".join(rng.choices(pool, k=min(count, left))))
                left -= count
            row = {"text": f"This is record {rows}. " + "\n\n".join(paragraphs)}
            written += file.write(json.dumps(row | {"title": f"Record {rows}"} if titles else row) + "\n")
            rows += 1
    return rows


def measure(path: Path) -> tuple[float, float]:
    """Seconds and peak megabytes to make an environment on the corpus and reset it."""
    seconds, _ = timed(lambda: gym.make("SPICE-Corpus-v0", corpus=path, split="train").reset(seed=0))
    return seconds, peak_bytes() / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--row-words", type=int, default=300)
    parser.add_argument("--titles", action="store_true", help="give each row a title")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPICEGYM_CACHE"] = folder
        path = Path(folder, "corpus.jsonl")
        rows = write_corpus(path, options.megabytes, options.row_words, options.titles)
        print(f"{path.stat().st_size / 1e6:,.0f} MB in {rows:,} rows", flush=True)
        first_seconds, first_peak = in_new_process(measure, path)
        print(
            f"first open: {first_seconds:.1f} s, peak memory {first_peak:.0f} MB (target {MEMORY_TARGET_MB})"
        )
        seconds, peak = in_new_process(measure, path)
        print(f"next open: {seconds:.3f} s (target {REOPEN_TARGET_SECONDS:g}), peak memory {peak:.0f} MB")
    return int(max(first_peak, peak) > MEMORY_TARGET_MB or seconds > REOPEN_TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
