"""The default judges read each text once, however many of the tests' processes ask about it.

`spicegym check` opens tasks in a process that shares nothing, so the audit still shows that two agree.
"""

import hashlib
import os
import pickle
from pathlib import Path

from spicegym.llm import small_models

FOLDER = "SPICEGYM_TEST_VERDICTS"
"""The variable that names their folder. It must be new for each state of the code."""


def share_verdicts():
    folder, ask = Path(os.environ[FOLDER]), small_models._call_default

    def ask_once(kind, argument, *asked):
        file = folder / hashlib.sha256(ascii((kind, asked)).encode()).hexdigest()
        if not file.exists():
            draft = folder / f"draft-{os.getpid()}"
            draft.write_bytes(pickle.dumps(ask(kind, argument, *asked)))
            draft.replace(file)
        return pickle.loads(file.read_bytes())

    small_models._call_default = ask_once
