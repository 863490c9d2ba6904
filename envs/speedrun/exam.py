"""How the original track measures a script's loss.

The target is so tight that the loss takes all the validation text to measure. A model that is shown the text
can look ahead, so its losses are only claims. A sample of them is then asked again, in a new sandbox that is
never shown a token before it has predicted it. False claims on one token in 10,000, worth about 0.001 of
loss, pass both of a paid run's samples 44% of the time.
"""

import ast
import random
import time
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from spicegym.containers import Result, Session
from spicegym.envs.speedrun.track import OUT_OF_TIME, fault_of, log_of, parsed
from spicegym.errors import InputError

TOKENS, VOCABULARY, MAX_WINDOW = 10_485_760, 50_257, 65_536
WEIGHTS, CLAIMS = "model.pt", ("losses.bin", "window.txt")
_CHECKS = 4096
# Room for another process to round differently. It has not been tried against a GPU's rounding.
_LARGEST_GAP, _MEAN_GAP = 0.5, 0.05
_HEADER_BYTES, _MAGIC = 1024, 20240520
EXAM_RULES = f"""\
- Nothing that you print counts, and NANOGPT_VAL_FILES holds only training text. The harness measures the \
loss, so the script must save its weights as `{WEIGHTS}` and define `load_model(path)` at the top level, \
above the training code. The harness runs the script up to the end of that function, and calls it.
- `load_model` returns `(predict, window)`, with a window of at most {MAX_WINDOW:,}. `predict` gets a CPU \
tensor of `window` tokens. It returns the next token's logits at each place, of shape (window, \
{VOCABULARY} or more), from that place and those before it alone. It must work in a process by itself."""

Text = NDArray[np.uint16]


class ExamError(Exception):
    """Why a script has no loss. It is the script's own fault."""


def check_script(script: str) -> None:
    tree = parsed(script)
    if tree is None:
        raise ExamError("The script is not valid Python.")
    if not any(isinstance(node, ast.FunctionDef) and node.name == "load_model" for node in tree.body):
        raise ExamError("The script defines no load_model(path), so its loss cannot be measured.")


def read_text(shard: Path) -> Text:
    """The tokens that the records validate on."""
    try:
        header = np.fromfile(shard, "<i4", 3)
        is_shard = len(header) == 3 and header[0] == _MAGIC and shard.stat().st_size >= _HEADER_BYTES + 4
        text = np.fromfile(shard, "<u2", TOKENS + 1, offset=_HEADER_BYTES) if is_shard else None
    except OSError as error:
        raise InputError(f"Cannot read {shard}: {error.strerror}.") from None
    if text is None or len(text) != min(header[2], TOKENS + 1) or text.max() >= VOCABULARY:
        raise InputError(f"{shard} is not a whole shard of GPT-2 tokens in llm.c's format. Fetch it again.")
    return text


def exam_files(text: Text | None = None) -> dict[str, bytes]:
    """What the sandbox needs to evaluate a model. With the `text`, it reports the loss of each token."""
    files = {"sitter.py": resources.files("spicegym.envs.speedrun").joinpath("sitter.py").read_bytes()}
    if text is None:
        return files
    return files | {"text.bin": text.tobytes(), CLAIMS[0]: np.full(len(text) - 1, np.nan, "<f4").tobytes()}


def read_claims(result: Result, text: Text) -> tuple[NDArray[np.float32], int]:
    """The loss of each token but the first, and the model's window."""
    losses, window = (_answered(result).get(name, b"") for name in CLAIMS)
    if not (window.isdigit() and len(window) < 9 and 0 < int(window) <= MAX_WINDOW):
        raise ExamError(f"load_model() must return a window of 1 to {MAX_WINDOW:,} tokens.")
    claims = np.frombuffer(losses, "<f4") if len(losses) == 4 * (len(text) - 1) else None
    if claims is None or not (np.isfinite(claims) & (claims >= 0)).all():
        raise ExamError("Some token's loss is missing, negative or not finite.")
    return claims, int(window)


def verified_loss(
    session: Session,
    files: Mapping[str, bytes | str],
    variables: Mapping[str, str],
    text: Text,
    claims: NDArray[np.float32],
    window: int,
    timeout: float,
) -> float:
    """The mean of the claims, raised by as much as the sample shows them to be too low."""
    deadline = time.monotonic() + timeout
    start = "import os; os.environ.update(variables); from sitter import Sitter; sitter = Sitter()"
    _answered(
        session.run(start, timeout, variables={"variables": dict(variables)}, files={**files, **exam_files()})
    )
    # In order, since an opening holds the answers to the places before it.
    places = sorted(random.SystemRandom().sample(range(len(claims)), min(_CHECKS, len(claims))))
    gaps = []
    for place in places:
        if (left := deadline - time.monotonic()) <= 0:
            raise ExamError(OUT_OF_TIME)
        opening = {"opening.bin": text[place - place % window : place + 1].tobytes()}
        result = session.run("sitter.answer()", left, files=opening, fetch=["logits.bin"])
        gaps.append(_loss(_answered(result).get("logits.bin", b""), text[place + 1]) - claims[place])
        if not abs(gaps[-1]) <= _LARGEST_GAP:
            break
    if not (np.abs(gaps).max() <= _LARGEST_GAP and np.abs(gaps).mean() <= _MEAN_GAP):
        raise ExamError("predict() answers differently when the later tokens are hidden from it.")
    return float(claims.mean(dtype=np.float64) + max(np.mean(gaps), 0))


def _loss(answer: bytes, token: int) -> float:
    if len(answer) != 4 * VOCABULARY:
        raise ExamError(f"predict() must return at least {VOCABULARY} logits for each place.")
    logits = np.frombuffer(answer, "<f4").astype(np.float64)
    with np.errstate(invalid="ignore"):
        return float(logsumexp(logits) - logits[token])


def _answered(result: Result) -> Mapping[str, bytes]:
    if result.status != "ok":
        raise ExamError(f"{log_of(result)}\nIn the exam: {fault_of(result)}".strip())
    return result.files
