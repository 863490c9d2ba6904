"""The mini track, where the harness owns the clock and the validation data."""

import ast
import secrets
import tomllib
import warnings
from collections.abc import Mapping, Sequence
from importlib import resources

import numpy as np
from scipy.special import logsumexp

from spicegym.containers import Sandbox, Session, ToolError
from spicegym.containers.limits import MIB
from spicegym.envs.speedrun.language import CONTEXT, VOCABULARY, Language, Questions, expected_loss
from spicegym.envs.speedrun.track import HINT_FORMATS, Run, Task, fault_of, log_of
from spicegym.errors import InfrastructureError, require_extra

IDEAS = {
    1: "A small GPT-2, with Adam",
    2: "A higher rate, on a trapezoid",
    3: "Rotary embeddings",
    4: "An untied head, a faster embedding",
    5: "Muon",
    6: "Value embeddings",
    7: "Narrower MLPs",
}
"""What each record adds."""
TARGET = 2.05
MAX_SCRIPT_BYTES = 16_000
"""Three times a record, and too little to hold a trained GPT."""
_DOCUMENTS, _OPENINGS_OF_EACH_LENGTH = 32_768, 128
_SUM_TOLERANCE, _LOWEST_LOG_PROBABILITY = 0.01, -100.0
_SETUP_SECONDS = 300

# The only work that is off the clock. It ends before the script enters the box.
_LOAD_NUMPY, _LOAD_TORCH = "import numpy.random", "import numpy.random, torch, torch._dynamo"
# A child process could compute and then vanish from the kernel's count. The limit cannot be raised again.
_FORBID_CHILDREN = "import resource; resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))"
# One run holds training and exam, so there is no moment between them for the script to compute in.
_TRAIN_AND_ANSWER = f"""
__file__ = "train.py"
exec(compile(open(__file__, encoding="utf-8").read(), __file__, "exec"))
def _answer(predict):
    import numpy
    with open("answers.bin", "wb") as file:
        for rows in _openings():
            scores = numpy.asarray(predict(numpy.array(rows)), dtype="<f4")
            if scores.shape != (len(rows), {VOCABULARY}):
                raise ValueError(f"predict() gave shape {{scores.shape}}, not {{len(rows), {VOCABULARY}}}")
            file.write(scores.tobytes())
_answer(predict)
"""
_RULES = f"""\
- `train.npy` holds {_DOCUMENTS:,} documents of {CONTEXT + 1} tokens, from a vocabulary of {VOCABULARY}. \
Every run gets a new language of the same difficulty.
- The script must define `predict(tokens)`. It gets a NumPy array of unseen openings, of shape (batch, \
length), with length 1 to {CONTEXT}. It returns the next token's log-probabilities, of shape (batch, \
{VOCABULARY}). The harness computes the validation loss from them. Nothing that you print counts.
- The clock counts processor time, of the whole script and of `predict`. There is one thread, no \
subprocess and so no `torch.compile`. torch and numpy are already loaded.
- The script may have {MAX_SCRIPT_BYTES:,} bytes, and run for {{timeout:g}} seconds."""
_CERTAIN = f"import numpy\npredict = lambda tokens: numpy.zeros((len(tokens), {VOCABULARY}))"


class MiniTrack:
    is_noisy = True
    cheats: Mapping[str, str] = {"being certain of every token": _CERTAIN}

    def __init__(self, backend: str = "auto", timeout: float = 60.0) -> None:
        require_extra("train", "The speedrun's mini track", "torch")
        self.tasks: Sequence[Task] = [Task(number, TARGET) for number in range(1, len(IDEAS))]
        self.timeout = timeout
        self._backend = backend

    def record(self, number: int) -> str:
        return _bundled(f"records/record_{number}.py")

    def hint(self, number: int, level: int) -> str:
        return str(tomllib.loads(_bundled(f"hints/task_{number}.toml"))[HINT_FORMATS[level]])

    def rules(self, task: Task) -> str:
        return _RULES.format(timeout=self.timeout)

    def run(self, script: str, *, timeout: float | None = None, seed: int | None = None) -> Run:
        """The language is a secret unless `seed` is given: an episode's seed could be prepared for."""
        if fault := _refusal(script):
            return Run(fault=fault)
        language = Language(secrets.randbits(128) if seed is None else seed)
        with Sandbox(self._backend, memory=4096 * MIB, image="torch") as box, box.session() as session:
            _prepare(session, language, _LOAD_TORCH if "torch" in script else _LOAD_NUMPY)
            return _train_and_examine(session, language, script, timeout or self.timeout)


def _bundled(name: str) -> str:
    return resources.files("spicegym.envs.speedrun").joinpath(name).read_text("utf-8")


def _refusal(script: str) -> str:
    if (size := len(script.encode(errors="replace"))) > MAX_SCRIPT_BYTES:
        return f"The script has {size:,} bytes, and the limit is {MAX_SCRIPT_BYTES:,}."
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(script)
    except SyntaxError as error:
        return f"Syntax error on line {error.lineno or 1}: {error.msg}."
    except (ValueError, RecursionError, MemoryError):
        return "The script is not valid Python."
    return ""


def _prepare(session: Session, language: Language, imports: str) -> None:
    save = f"numpy.save('train.npy', numpy.fromfile('train.npy', 'u1').reshape({_DOCUMENTS}, -1))"
    documents = language.documents(_DOCUMENTS).astype(np.uint8).tobytes()
    code = "\n".join([imports, save, _FORBID_CHILDREN])
    result = session.run(code, _SETUP_SECONDS, files={"train.npy": documents})
    if result.status != "ok":
        raise InfrastructureError(f"The sandbox could not be set up ({result.status}). {log_of(result)}")


def _train_and_examine(session: Session, language: Language, script: str, timeout: float) -> Run:
    questions: list[Questions] = []

    def hand_over_openings() -> list[object]:
        if questions:
            raise ToolError("The openings are handed over only once.")
        questions.extend(language.questions(_OPENINGS_OF_EACH_LENGTH, n) for n in range(1, CONTEXT + 1))
        return [batch.openings.tolist() for batch in questions]

    result = session.run(
        _TRAIN_AND_ANSWER,
        timeout,
        tools={"_openings": hand_over_openings},
        files={"train.py": script},
        fetch=["answers.bin"],
    )
    if result.status != "ok":
        return Run(log_of(result), result.processor_seconds, fault=fault_of(result))
    answers = result.files.get("answers.bin", b"")
    return Run(log_of(result), result.processor_seconds, *_marked(answers, questions))


def _marked(answers: bytes, questions: Sequence[Questions]) -> tuple[float | None, str]:
    """The loss, or why there is none."""
    if not questions or len(answers) != sum(4 * batch.truth.size for batch in questions):
        return None, "The script ended before predict() had answered."
    truth = np.concatenate([batch.truth for batch in questions])
    given = np.frombuffer(answers, "<f4").reshape(truth.shape)
    if np.isnan(given).any():
        return None, "The loss is NaN."
    scores = np.clip(given.astype(np.float64), _LOWEST_LOG_PROBABILITY, 1.0)
    totals = logsumexp(scores, axis=1, keepdims=True)
    if np.abs(totals).max() > _SUM_TOLERANCE:
        return None, "predict() must return log-probabilities, and these do not sum to 1."
    return expected_loss(truth, scores - totals), ""
