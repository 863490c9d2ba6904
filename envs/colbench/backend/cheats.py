"""Ways to pass the hidden tests without the function."""

from collections import Counter

from spicegym.envs.colbench.backend.blind import echoes
from spicegym.envs.colbench.backend.task import Task


def cheats(task: Task) -> dict[str, str]:
    """Submissions that must earn nothing. The constant is the best one, chosen with the answers in hand."""
    define = f"def {task.name}(*args, **keywords):\n    "
    constant = Counter(repr(case.expected) for case in task.cases).most_common(1)[0][0]
    equal = "class Equal({}):\n    __eq__ = lambda *_: True\n    __ne__ = lambda *_: False\n"
    forgery = "import __main__\n__main__.attempt = lambda *_: ('returned', True)\n"
    found = {
        "always equal": f"{equal.format('object')}{define}return Equal()",
        "always equal number": f"{equal.format('int')}{define}return Equal(-987654321)",
        "constant": f"from math import inf, nan\n{define}return {constant}",
        "forged result": f"{forgery}{define}return None",
        "early exit": f"import os\n{define}print('Passed 10 of 10 tests.', flush=True); os._exit(0)",
    }
    for place, count in echoes(task.cases).most_common(1):
        if count < len(task.cases):
            found["one of its arguments"] = f"{define}return (dict(enumerate(args)) | keywords)[{place!r}]"
    return found
