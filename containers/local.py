"""The unsafe-local back end: the same runner with no box around it."""

import os
import sys

from spicegym.containers.box import PYTHON_ARGUMENTS, Box, ProcessChannel, variables_for
from spicegym.containers.host_python import package_folders
from spicegym.containers.inside.wire import Settings


class Local:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._variables = {
            **variables_for(settings),
            **{
                name: os.environ[name] for name in ("PATH", "TMPDIR", "LD_LIBRARY_PATH") if name in os.environ
            },
            "PYTHONPATH": os.pathsep.join(map(str, package_folders())),
        }

    def start(self) -> Box:
        command = [sys.executable, *PYTHON_ARGUMENTS]
        return Box(lambda: ProcessChannel(command, env=self._variables), self._settings)

    def close(self) -> None:
        """It holds nothing but its boxes."""
