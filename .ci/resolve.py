"""Checks that the extras can be installed together, on every Python and system that the project claims.

If all of them resolve at once, so does any part. The two engines pin different torches, so each has a turn.
"""

import itertools
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
ENGINES = ("sglang", "vllm")
LINUX, MACOS = "x86_64-manylinux_2_35", "aarch64-apple-darwin"


def resolves(python: str, system: str, extras: list[str]) -> bool:
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", str(ROOT / "pyproject.toml"), "-"]
    command += [f"--python-version={python}", f"--python-platform={system}"]
    command += [f"--extra={extra}" for extra in extras]
    # The manual installs OpenEnv's client beside the extras.
    return not subprocess.run(command, input=b"openenv", stdout=subprocess.DEVNULL).returncode


def main() -> int:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    pythons = [line.split()[-1] for line in project["classifiers"] if ":: Python :: 3." in line]
    others = [extra for extra in project["optional-dependencies"] if extra not in (*ENGINES, "dev")]
    targets = [(MACOS, []), *((LINUX, [engine]) for engine in ENGINES)]
    failures = 0
    for python, (system, engine) in itertools.product(pythons, targets):
        failures += not (found := resolves(python, system, others + engine))
        print(f"Python {python}, {system}, {' '.join(engine) or 'no engine'}: {'ok' if found else 'FAILED'}")
    return failures


if __name__ == "__main__":
    sys.exit(main())
